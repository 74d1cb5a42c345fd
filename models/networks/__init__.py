"""Q-networks with a member axis."""
