"""Running saved models: `paddle.inference`."""
