"""`Model`, its callbacks, and counts of what a network holds and does."""
