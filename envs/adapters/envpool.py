"""EnvPool's tasks, as Gymnasium vector environments that obey the seed of a reset."""

import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from qsweep.envs.wrappers import layers_of
from qsweep.errors import UserError

PACKAGE = "envpool"
NO_LIMIT = 2**31 - 1
"""The `max_episode_steps` of a task that has no time limit."""
MASK_NAME = "legal_action_mask"
"""What the board games call their action mask in `info`."""


def make_pool(task: str, *, num_envs: int, **config: Any) -> Any:
    """The pool for the id `envpool:TASK`. `config` holds the keys of EnvPool's own config."""
    if not find_spec(PACKAGE):
        raise UserError(f"envpool:{task} needs EnvPool: `pip install envpool`.")
    import envpool

    if task not in envpool.list_all_envs():
        raise UserError(f"EnvPool has no task {task}. `envpool.list_all_envs()` lists them.")
    return envpool.make_gymnasium(task, **{"num_threads": 1, **config}, num_envs=num_envs)


def _with_spaces(pool: Any) -> Any:
    """The pool with its spaces built, without the warning that each float32 Box of it gives."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision lowered")
        pool.observation_space, pool.action_space  # noqa: B018
    return pool


def with_seeded_pool(env: Any) -> Any:
    """The environment with a `SeededPool` in place of a pool, which may lie under wrappers."""
    *wrappers, inner = layers_of(env)
    if not any(kind.__module__.startswith(f"{PACKAGE}.") for kind in type(inner).__mro__):
        return env
    are_vector_wrappers = all(isinstance(wrapper, VectorWrapper) for wrapper in wrappers)
    if not (isinstance(inner, VectorEnv) and are_vector_wrappers):
        raise UserError(
            "Make EnvPool's pool with envpool.make_gymnasium, and give it only vector wrappers."
        )
    if not wrappers:
        return SeededPool(inner)
    wrappers[-1].env = SeededPool(inner)
    return env


class SeededPool(VectorEnv[Any, Any, Any]):
    """A pool that is made again for each seeded reset, since EnvPool takes seeds only then.

    It runs on one thread, unless its config asks for a number of them.
    """

    def __init__(self, pool: Any) -> None:
        config = pool.config
        if config["max_num_players"] > 1:
            raise UserError("qsweep takes only those tasks of EnvPool that have one player.")
        if pool.is_async:
            raise UserError(
                "With a batch_size below num_envs, EnvPool answers in an order that does not "
                "repeat. Leave batch_size out."
            )
        self._pool = _with_spaces(pool)
        self._observations: Any = None
        self.num_envs = pool.num_envs
        self.render_mode = pool.render_mode
        self.metadata = {"render_modes": ["rgb_array"], "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = pool.single_observation_space
        self.single_action_space = pool.single_action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        limit = config["max_episode_steps"]
        self.step_limit: int | None = limit if limit < NO_LIMIT else None

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all environments, or those that `options["reset_mask"]` flags.

        Args:
            seed: A seed for each environment, or the first of consecutive ones.
        """
        if seed is not None:
            self._remake(seed + np.arange(self.num_envs) if isinstance(seed, int) else seed)
        observations, info = self._pool.reset(options=options)
        if options:
            # EnvPool answers only for the environments that it has reset.
            where = options["reset_mask"]
            observations = _scattered(observations, where, self._observations)
            info = _scattered(info, where)
        self._observations = observations
        return observations, _with_mask(info)

    def _remake(self, seeds: Any) -> None:
        earlier = self._pool
        config = earlier.spec.config
        # EnvPool takes only int32, to which the seeds from 2**31 on wrap round.
        signed = np.asarray(seeds, np.int64).astype(np.int32).tolist()
        config = config._replace(seed=0, env_seed=signed, num_threads=config.num_threads or 1)
        self._pool = _with_spaces(type(earlier)(type(earlier.spec)(config)))
        # The settings for drawing are no part of the config, but attributes that `make` sets.
        drawing = {name: value for name, value in vars(earlier).items() if "_render_" in name}
        vars(self._pool).update(drawing)
        earlier.close()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._observations, rewards, terminated, truncated, info = self._pool.step(actions)
        return self._observations, rewards, terminated, truncated, _with_mask(info)

    def render(self) -> Any:
        """An image of each environment, or None if the task cannot draw."""
        try:
            return self._pool.render(self._pool.all_env_ids)
        except RuntimeError as error:
            if "not implemented" in str(error):
                return None
            raise

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()
        self._pool = None  # Its threads end only once it is deleted.


def _with_mask(info: dict[str, Any]) -> dict[str, Any]:
    return {**info, "action_mask": info[MASK_NAME]} if MASK_NAME in info else info


def _scattered(rows: Any, where: np.ndarray, others: Any = None) -> Any:
    """A whole batch that has these rows where the flags are set, and else the others' or zeros."""
    if isinstance(rows, dict):
        return {key: _scattered(part, where, others and others[key]) for key, part in rows.items()}
    batch = np.zeros((len(where), *rows.shape[1:]), rows.dtype) if others is None else others.copy()
    batch[where] = rows
    return batch
