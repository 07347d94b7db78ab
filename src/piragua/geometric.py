"""Message passing and sampling on graphs."""

from piragua._src.geometric.messages import *
from piragua._src.geometric.neighbors import *
