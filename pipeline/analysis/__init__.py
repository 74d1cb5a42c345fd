"""Statistics over training seeds, and the comparisons and pictures made from them."""
