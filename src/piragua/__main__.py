"""`python -m piragua`, the same as the `piragua` command."""

from piragua._src.cli import main

if __name__ == "__main__":
    main()
