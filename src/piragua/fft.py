"""Discrete Fourier transforms."""

from piragua._src.fft import *
