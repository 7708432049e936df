"""Methods that gather the attributions of pixels into regions."""
