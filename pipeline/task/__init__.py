"""Params resolved against their environment, and what follows from that."""
