"""Gymnasium's CartPole, MountainCar and Acrobot, as kernels with the same bits on every CPU."""
