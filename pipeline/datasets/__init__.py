"""Logs of past steps: reading them for offline learning, and writing them."""
