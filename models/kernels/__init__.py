"""Compiled kernels that do what the PyTorch code beside them does, faster and with portable bits.

No algorithm is defined only here. Every sum has one fixed order, and vector lanes run across
separate sums, so the width of a CPU's vectors changes the speed and never the result.
"""
