"""Predators hunt immortal prey on a grid. `parallel_env(**options)` is the PettingZoo game."""

from qsweep.envs.predator_prey.parallel import PredatorPreyEnv, parallel_env

__all__ = ["PredatorPreyEnv", "parallel_env"]
