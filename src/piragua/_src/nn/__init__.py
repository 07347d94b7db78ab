"""`Layer`, its parameters and their initializers; the layers themselves are in `layers`."""
