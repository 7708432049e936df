"""Methods that compute or estimate Shapley values."""
