"""Replay memory with a member axis."""
