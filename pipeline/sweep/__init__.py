"""Tuning params: trials that repeat exactly, and a re-test of the winner on fresh seeds."""
