"""Getting many runs done: the experiment, its queue and its workers."""
