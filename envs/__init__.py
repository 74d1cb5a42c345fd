"""Environments, and batches of them. Importing this registers `qsweep/RoomMaze-v0`."""
