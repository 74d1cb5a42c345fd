"""Setting up a project, for `qsweep init` and `qsweep use`."""
