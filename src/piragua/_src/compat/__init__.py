"""Names from `paddle.base` that old scripts call. Nothing else in the package uses them."""
