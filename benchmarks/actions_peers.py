"""Stable-Baselines3's SAC and PPO with RL Zoo's settings, stopped after a given CPU time.

To run one by itself: `python -m benchmarks.actions_peers SAC HalfCheetah-v5 SECONDS`.
"""

import argparse
import time
from typing import Any

import gymnasium
import numpy as np
from torch import nn

from benchmarks.harness import Result, isolated

# These are from hyperparams/sac.yml and ppo.yml of RL Baselines3 Zoo, at commit 00128b5.
SAC = {
    "Pendulum-v1": {"steps": 20_000, "learning_rate": 1e-3},
    "LunarLanderContinuous-v3": {
        "steps": 500_000,
        "learning_rate": lambda progress_left: 7.3e-4 * progress_left,
        "tau": 0.01,
        "learning_starts": 10_000,
        "policy_kwargs": {"net_arch": [400, 300]},
    },
    "HalfCheetah-v5": {"steps": 1_000_000, "learning_starts": 10_000},
}
PPO = {
    "Pendulum-v1": {
        "steps": 100_000,
        "envs": 4,
        "n_steps": 1024,
        "gamma": 0.9,
        "learning_rate": 1e-3,
        "use_sde": True,
        "sde_sample_freq": 4,
    },
    "LunarLanderContinuous-v3": {
        "steps": 1_000_000,
        "envs": 16,
        "n_steps": 1024,
        "gae_lambda": 0.98,
        "gamma": 0.999,
        "n_epochs": 4,
        "ent_coef": 0.01,
    },
    "HalfCheetah-v5": {
        "steps": 1_000_000,
        "normalize": True,
        "n_steps": 512,
        "gamma": 0.98,
        "learning_rate": 2.0633e-05,
        "ent_coef": 0.000401762,
        "clip_range": 0.1,
        "n_epochs": 20,
        "gae_lambda": 0.92,
        "max_grad_norm": 0.8,
        "vf_coef": 0.58096,
        "policy_kwargs": {
            "log_std_init": -2,
            "ortho_init": False,
            "activation_fn": nn.ReLU,
            "net_arch": [256, 256],
        },
    },
}
ZOO: dict[str, dict[str, Any]] = {"SAC": SAC, "PPO": PPO}
FIRST_EPISODE = 1_000_000


def greedy_return(model: Any, env_id: str, episode_seeds: range) -> float:
    env, scaling, returns = gymnasium.make(env_id), model.get_vec_normalize_env(), []
    for seed in episode_seeds:
        observation, done, total = env.reset(seed=seed)[0], False, 0.0
        while not done:
            seen = scaling.normalize_obs(observation) if scaling else observation
            action = model.predict(seen, deterministic=True)[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + float(reward), terminated or truncated
        returns.append(total)
    return float(np.mean(returns))


def train(algorithm: str, env_id: str, seconds: float, episodes: int, seed: int) -> Result:
    """Neither building the model nor scoring it counts against the time."""
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    settings = dict(ZOO[algorithm][env_id])
    steps, envs = settings.pop("steps"), make_vec_env(env_id, settings.pop("envs", 1), seed)
    if settings.pop("normalize", False):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", envs, seed=seed, **settings)
    started = time.process_time()
    model.learn(steps, callback=lambda *_: time.process_time() - started < seconds)
    used, first = time.process_time() - started, FIRST_EPISODE + seed * episodes
    score = greedy_return(model, env_id, range(first, first + episodes))
    return {"score": score, "seconds": used, "steps": model.num_timesteps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=ZOO)
    parser.add_argument("env_id", choices=SAC)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    print(isolated(train, *vars(parser.parse_args()).values()))


if __name__ == "__main__":
    main()
