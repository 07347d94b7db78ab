"""Windows, the mel scale, and decibels."""

from piragua._src.audio.functional import *
