"""Bringing a user's code back to where a checkpoint left it, without holding its variables.

Environments are restored by making their calls again. Digests then show whether that has worked,
and whether any other code of the user's is as it was.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.envs.adapters.randomness import get_shared_state, set_shared_state
from qsweep.envs.adapters.sequential import SequentialVectorEnv
from qsweep.files import slow_digest
from qsweep.pipeline.resume.attempt import (
    AgentNotRestored,
    EnvsNotRestored,
    RestoreMethod,
    agent_code,
)
from qsweep.pipeline.task.env_state import modules_behind
from qsweep.pipeline.training.trainer import Trainer
from qsweep.pipeline.user_code.pickling import state_digest

MAX_ENV_BYTES = 2**24
"""The most state of the environments that is digested. More would slow each checkpoint down."""


class UserCodeState:
    """What a checkpoint holds of a user's code: actions, digests and Python's own generators."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._has_history = True
        self._names = agent_code(trainer.task.config)
        self._after_first_update: list[str | None] | None = None
        """The digests of the agent's code after the first update in this process."""
        self._expected: list[str | None] | None = None
        """The digests from a checkpoint, while they wait to be checked after the first update."""

    def _modules(self) -> dict[str, Any]:
        """The user's modules, and those of the installed packages that the params name."""
        return modules_behind(self._trainer.task.training_env, self._names)

    def _env_digest(self) -> str | None:
        envs = self._trainer.collector.envs
        if not isinstance(envs, SequentialVectorEnv):
            return None
        modules = self._modules()
        in_order = list(modules.values())
        return _hidden(state_digest([envs.hidden_state(), in_order], modules, MAX_ENV_BYTES))

    def _agent_digests(self) -> list[str | None]:
        modules = self._modules() if self._names else {}
        definitions = map(pkgutil.resolve_name, self._names)
        return [_hidden(state_digest([definition], modules)) for definition in definitions]

    def get_state(self, is_all_seen: bool) -> dict[str, Any]:
        """The part of a checkpoint that is about the user's code.

        Args:
            is_all_seen: Whether all that the code has read is known. Only then do the environments
                get a digest.
        """
        history = self._trainer.collector.history if self._has_history else None
        agent = self._expected or self._agent_digests()
        return {
            "history": None if history is None else np.frombuffer(bytes(history.calls), np.uint8),
            "envs": self._env_digest() if history is not None and is_all_seen else None,
            "agent": agent,
            "is_settled": bool(self._expected) or agent == self._after_first_update,
            "generators": get_shared_state(),
        }

    def restore_envs(self, state: Mapping[str, Any], way: RestoreMethod) -> None:
        """Restore the environments and the shared generators from a checkpoint's whole state.

        Raises:
            EnvsNotRestored: The environments have not come back to where the checkpoint left them.
        """
        collector = self._trainer.collector
        saved = state["user_code"] or {}
        history = saved.get("history")
        if way is RestoreMethod.EPISODES or history is None or collector.history is None:
            self._trainer.restore_envs(state["trainer"]["envs"])
            self._has_history = False
        elif way is RestoreMethod.HISTORY:
            if not collector.replay(history.tobytes()):
                raise EnvsNotRestored
        else:
            lost = collector.replay_episodes(state["trainer"]["envs"])
            if lost or self._env_digest() != saved["envs"]:
                raise EnvsNotRestored
            collector.history.calls = bytearray(history)
        if saved:
            set_shared_state(saved["generators"])

    def check_agent(self, saved: Mapping[str, Any]) -> None:
        """Check that the agent's code has the state that it had at the checkpoint.

        State that the first update made, and nothing changed since, is checked after the next.

        Args:
            saved: The value that `get_state` returned for the checkpoint.

        Raises:
            AgentNotRestored: The state differs, or cannot be seen.
        """
        if saved["is_settled"] and None not in saved["agent"]:
            self._expected = saved["agent"]
        else:
            self._compare(saved["agent"], self._agent_digests())

    def note_first_update(self) -> None:
        """Take the digests of the agent's code, and make any check that `check_agent` put off.

        Call it once all the code has run in this process.
        """
        self._after_first_update = self._agent_digests()
        if self._expected:
            self._compare(self._expected, self._after_first_update)
        self._expected = None

    def _compare(self, saved: list[str | None], current: list[str | None]) -> None:
        for name, saved_digest, current_digest in zip(self._names, saved, current, strict=True):
            if saved_digest is None:
                raise AgentNotRestored(f"{name} uses an object whose state cannot be seen")
            if saved_digest != current_digest:
                raise AgentNotRestored(
                    f"{name} has changed variables of its module or class, which no checkpoint "
                    "holds. A plugin's own attributes are saved"
                )


def _hidden(digest: str | None) -> str | None:
    """A slow digest of the digest, since a variable that it covers may hold a password."""
    return digest and slow_digest("state", digest)
