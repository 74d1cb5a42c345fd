"""What a sweep shows and leaves: terminal lines, files, Optuna studies and MLflow runs."""
