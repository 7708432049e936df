"""Methods that use a network's gradients."""
