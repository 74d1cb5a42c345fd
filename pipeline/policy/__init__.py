"""A trained policy as it ships: its file, `load_policy` and the ONNX export."""
