"""VGG, and the function that makes its features."""

from piragua._src.vision.models.plain import VGG, make_layers, vgg11, vgg13, vgg16, vgg19

__all__ = ["VGG", "make_layers", "vgg11", "vgg13", "vgg16", "vgg19"]
