"""Running counts of training episodes and losses, from which the curves' rows are made."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.models.learners.base import Decision, Learner
from qsweep.pipeline.training.events import Row


class Tally:
    """Counts for one learned team. Sums "since" are since the member's last row."""

    def __init__(self, members: int, envs: int) -> None:
        self._envs = envs
        by_env = ("return", "length", "q", "q_since", "return_since", "length_since")
        by_member = ("episodes", "episodes_before", "step_before", "loss_before", "updates_before")
        self._sums: dict[str, np.ndarray] = {name: np.zeros((members, envs)) for name in by_env}
        self._sums |= {name: np.zeros(members) for name in by_member}

    @property
    def episodes(self) -> np.ndarray:
        return self._sums["episodes"]

    def count_step(self, decision: Decision, reward: np.ndarray) -> None:
        sums, agents = self._sums, reward.shape[2]
        max_q = decision.max_q.sum(2, np.float64) / agents
        sums["return"] += reward.sum(2) / agents
        sums["length"] += 1
        sums["q"] += max_q
        sums["q_since"] += max_q

    def episode_rows(
        self, member: int, ended: np.ndarray, decision: Decision, step: int
    ) -> list[Row]:
        sums = self._sums
        return [
            {
                "actor": actor,
                "step": step,
                "actor_step": step // self._envs,
                "return": float(sums["return"][member, actor]),
                "length": int(sums["length"][member, actor]),
                "max_q": float(sums["q"][member, actor] / sums["length"][member, actor]),
                "epsilon": float(decision.epsilon[member, actor]),
            }
            for actor in np.flatnonzero(ended[member]).tolist()
        ]

    def count_endings(self, ended: np.ndarray) -> None:
        sums = self._sums
        sums["episodes"] += ended.sum(1)
        sums["return_since"] += sums["return"] * ended
        sums["length_since"] += sums["length"] * ended
        for name in ("return", "length", "q"):
            sums[name][ended] = 0

    def take_row(self, member: int, step: int, learner: Learner, decision: Decision) -> Row:
        sums = self._sums
        now = {
            "episodes": self.episodes[member],
            "step": step,
            "loss": learner.loss_sum[member],
            "updates": learner.updates[member],
        }
        new = {name: float(value - sums[f"{name}_before"][member]) for name, value in now.items()}
        row: Row = {"episodes": int(now["episodes"]), "updates": int(now["updates"])}
        if new["episodes"]:
            for name in ("return", "length"):
                row[name] = float(sums[f"{name}_since"][member].sum()) / new["episodes"]
        if new["updates"]:
            row["loss"] = new["loss"] / new["updates"]
        row["max_q"] = float(sums["q_since"][member].sum()) / new["step"]
        row["epsilon"] = round(float(decision.epsilon[member].mean()), 12)
        for name, value in now.items():
            sums[f"{name}_before"][member] = value
        for name in ("return_since", "length_since", "q_since"):
            sums[name][member] = 0
        return row

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        for name in ("return", "length", "q"):
            self._sums[name][abandoned] = 0

    def get_state(self) -> dict[str, Any]:
        return dict(self._sums)

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._sums = dict(state)
