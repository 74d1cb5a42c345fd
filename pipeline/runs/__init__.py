"""Runs: one config and one seed each. A store keeps their results, and executors train them."""
