"""A project's own files, for `qsweep init`, `qsweep use` and `qsweep share`."""
