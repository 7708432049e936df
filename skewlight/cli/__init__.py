"""Commands, settings, wiring and the demo."""
