"""Training one run: the loop, and all that a trained policy depends on."""
