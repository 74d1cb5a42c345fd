"""The four stages, and what they share."""
