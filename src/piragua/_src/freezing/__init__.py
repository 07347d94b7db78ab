"""What PyInstaller needs to bundle piragua. It finds this through an entry point."""

import os


def hook_folders() -> list[str]:
    """Return the folders that hold hooks."""
    return [os.path.dirname(__file__)]
