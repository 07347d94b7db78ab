"""`python -m paddle.distributed.launch`: runs a script as several ranks."""

from piragua._src.distributed.launching import launch as launch

if __name__ == "__main__":
    launch()
