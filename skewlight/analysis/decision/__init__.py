"""Questions about one decision: counterfactuals, anchors and LIME."""
