"""The output folder: its paths, its manifests and the records in it."""
