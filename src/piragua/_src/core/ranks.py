"""This process's place among those that train together, as a launcher states it."""

from __future__ import annotations

import os


def rank() -> int:
    """Return the number of this process, from 0."""
    return int(os.environ.get("PADDLE_TRAINER_ID") or 0)


def world_size() -> int:
    """Return the number of processes."""
    return int(os.environ.get("PADDLE_TRAINERS_NUM") or 1)
