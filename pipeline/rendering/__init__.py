"""Drawing rollouts: into videos, or live in a window."""
