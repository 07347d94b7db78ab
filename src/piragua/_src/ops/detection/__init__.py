"""The ops of object detectors. A box is its corners: left, top, right and bottom."""
