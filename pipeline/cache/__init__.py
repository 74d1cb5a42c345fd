"""What identifies a run, and the store from which finished runs are reused."""
