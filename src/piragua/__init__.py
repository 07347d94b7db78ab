"""PaddlePaddle's programming model on a compiler written in Python."""

from piragua._src.alias import install_as_paddle as install_as_paddle

# Packages read this to learn what Paddle can do. piragua's own version is its distribution's.
__version__ = "3.3.1"
