"""The two learners: one with replay, one without."""
