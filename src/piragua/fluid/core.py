"""The name that `base.core` had before Paddle 2.6."""

from piragua.base.core import *
