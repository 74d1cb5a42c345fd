"""The MLflow mirror: callers append to a local outbox, and a separate process delivers it."""
