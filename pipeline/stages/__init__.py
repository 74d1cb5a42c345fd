"""The four stages of `dvc repro`."""
