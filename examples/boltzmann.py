"""Boltzmann exploration: draw each action from a softmax of the Q-values, which cools."""

import numpy as np


def exploration(q_values, mask, epsilon, rng, temperature=1.0):
    logits = q_values / (temperature * epsilon[:, None])
    # The largest of the logits plus Gumbel noise is a draw from their softmax.
    return np.where(mask, logits + rng.gumbel(size=logits.shape), -np.inf).argmax(1)
