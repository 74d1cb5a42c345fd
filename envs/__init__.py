"""Environments, and vectors of them. Importing this registers qsweep's own with Gymnasium."""

from typing import Any

import gymnasium

__all__ = ["make_atari"]

gymnasium.register(
    "qsweep/RoomMaze-v0", entry_point="qsweep.envs.maze:RoomMaze", max_episode_steps=50
)
gymnasium.register("qsweep/DeepSea-v0", entry_point="qsweep.envs.deep_sea:DeepSea")
gymnasium.register(
    "qsweep/CartPoleNoVelocity-v1",
    entry_point="qsweep.envs.classic_control.no_velocity:make_cartpole",
    max_episode_steps=500,
    reward_threshold=475,
)


def make_atari(
    game_id: str, *, render_mode: str | None = None, **settings: Any
) -> gymnasium.Env[Any, Any]:
    """An ALE game as a policy sees it. `settings` are the keys of `env.atari`."""
    from qsweep.envs.adapters import atari

    return atari.make_atari(game_id, atari.Protocol(**settings), {}, render_mode)
