"""Any decision, on request: finding it, having it explained, and giving its reasons in words."""
