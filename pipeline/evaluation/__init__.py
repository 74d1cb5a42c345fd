"""Playing policies that do not learn: scores, baselines and demonstrations."""
