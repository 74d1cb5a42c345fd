"""Config, training, the four stages, sweeps, tracking, statistics and the command line."""
