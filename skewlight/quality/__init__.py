"""How good a model is: metrics from labels, estimates without them, and fairness."""
