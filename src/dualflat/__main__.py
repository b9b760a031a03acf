"""`python -m dualflat` is the `dualflat` command."""

from dualflat.cli import main

if __name__ == "__main__":
    main()
