"""Transforms of images.

`functional` checks the options, and hands the work to `pictures`, `arrays` or `tensors`. Those
have the same functions, but not the same results: Paddle uses Pillow, OpenCV and its own ops.
"""
