"""The HTTP side: health, metrics and intake."""
