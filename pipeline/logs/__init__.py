"""Logs of past episodes, as CSV, Parquet or a Minari dataset."""
