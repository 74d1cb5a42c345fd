"""Agents act in the environments and feed the learner, with replay or without it."""
