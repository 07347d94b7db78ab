"""The release of Paddle that piragua stands in for. Its own version is its distribution's."""

PADDLE_VERSION = "3.3.1"
