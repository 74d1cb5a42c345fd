"""Stable-Baselines3's side of the speed benchmark."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from benchmarks.harness import Result
from benchmarks.workloads import (
    MINATAR,
    PONG,
    SWEEP_EPISODES,
    SWEEP_SEEDS,
    SWEEP_SPACE,
    SWEEP_TRIALS,
    SWEEP_WORK,
    Workload,
)


def make_model(work: Workload, seed: int, algorithm: Any = None, **settings: Any) -> Any:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    # Its Nature torso ends with the dense layer of 512.
    network: dict[str, Any] = {"net_arch": [] if work == PONG else list(work.hidden)}
    if work == MINATAR:
        from minatar.gym import register_envs

        from benchmarks.minatar_features import MinAtarFeatures

        register_envs()
        network["features_extractor_class"] = MinAtarFeatures
    if work == PONG:
        import ale_py  # noqa: F401 (registers the games)

        environments = VecFrameStack(make_atari_env(work.env_id, work.envs, seed), 4)
    else:
        environments = make_vec_env(work.env_id, work.envs, seed)
    return (algorithm or DQN)(
        "CnnPolicy" if work == PONG else "MlpPolicy",
        environments,
        buffer_size=work.replay_steps,
        learning_starts=work.warmup_steps,
        batch_size=work.batch_size,
        train_freq=1,
        gradient_steps=round(work.envs * work.updates_per_step),
        target_update_interval=round(work.target_every_updates / work.updates_per_step),
        policy_kwargs=network,
        seed=seed,
        device="cpu",
        **{"learning_rate": work.learning_rate} | settings,
    )


def train(work: Workload) -> Result:
    """Seeds would train one after another, so this is its rate for any number of them."""
    model = make_model(work, 0)
    started = time.process_time()
    model.learn(work.steps)
    return {"rate": work.steps / (time.process_time() - started), "start_up": started}


def _objective(trial: Any) -> float:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    settings = {
        key.removeprefix("agent."): trial.suggest_float(key, **bounds)
        for key, bounds in SWEEP_SPACE.items()
    }
    total = 0.0
    for seed in SWEEP_SEEDS:
        model = make_model(SWEEP_WORK, seed, **settings).learn(SWEEP_WORK.steps)
        total += evaluate_policy(model, make_vec_env(SWEEP_WORK.env_id), SWEEP_EPISODES)[0]
    return total / len(SWEEP_SEEDS)


def _work_on(storage: str, trials: int) -> None:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    optuna.load_study(study_name="sweep", storage=storage).optimize(_objective, trials)


def sweep(workers: int) -> Result:
    started = time.perf_counter()
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        storage = f"sqlite:///{folder}/study.db"
        optuna.create_study(storage=storage, study_name="sweep", direction="maximize")
        with ProcessPoolExecutor(workers, mp_context=get_context("spawn")) as pool:
            list(pool.map(_work_on, [storage] * workers, [SWEEP_TRIALS // workers] * workers))
    return {"rate": 1 / (time.perf_counter() - started)}
