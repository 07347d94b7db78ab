"""Short-time Fourier transforms."""

from piragua._src.signal import *
