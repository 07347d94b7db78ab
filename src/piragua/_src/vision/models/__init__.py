"""Image classifiers. Layers have the names, and are made in the order, that weight files need."""
