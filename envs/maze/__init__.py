"""A maze of rooms joined by doors, small enough that its Q-values can be worked out by hand."""

from qsweep.envs.maze.env import SIX_ROOMS, RoomMaze

__all__ = ["SIX_ROOMS", "RoomMaze"]
