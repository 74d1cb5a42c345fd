"""The entry point of `python -m qsweep`."""

from qsweep.pipeline.cli.app import main

if __name__ == "__main__":
    main()
