"""Agents act in the environments and feed the learner: one kind with replay, and one without."""
