"""The code that a user's params name: running it in new processes, and knowing what it reads."""
