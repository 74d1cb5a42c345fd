"""The training loop of one seed."""
