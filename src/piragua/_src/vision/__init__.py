"""Models, transforms and datasets for images."""
