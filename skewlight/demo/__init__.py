"""The demo's data, model and traffic."""
