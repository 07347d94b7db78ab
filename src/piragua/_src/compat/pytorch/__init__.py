"""What `paddle.compat` holds: functions and layers with PyTorch's conventions."""
