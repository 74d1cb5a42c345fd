"""Training a run so that it can be stopped, and go on later with the same bits."""
