"""Adapters that put Gymnasium, PettingZoo and Atari environments behind `VectorEnv`."""
