"""The code that a user's params name: loading it, keeping runs apart, and seeing what it reads."""
