"""The replay buffer, with n-step returns, priorities and frames that are stored once."""
