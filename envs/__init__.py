"""Environments, and batches of them. Importing this registers `qsweep/RoomMaze-v0`."""

import gymnasium

gymnasium.register(
    "qsweep/RoomMaze-v0", entry_point="qsweep.envs.maze:RoomMaze", max_episode_steps=50
)
