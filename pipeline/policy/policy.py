"""`load_policy`, and the policy that it gives a user to act with."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qsweep.envs.action_masks import output_flags
from qsweep.errors import UserError
from qsweep.models.dqn import DQN
from qsweep.models.q_function import QFunction
from qsweep.pipeline.policy.policy_file import StoredPolicy, read_policy
from qsweep.pipeline.policy.signature import MEMORY, Q_VALUES

LOWEST = np.finfo(np.float32).min


class Policy:
    """A trained Q-network, on the CPU. `load_policy` makes one.

    A policy with a history or a GRU remembers what `act` was shown since the last `reset`, and one
    with a history also what `act` returned. Each agent of a team then needs a `Policy` of its own.
    """

    def __init__(self, stored: StoredPolicy) -> None:
        self.module = QFunction(stored.load_into(DQN(stored.architecture))).eval()
        """A `torch.nn.Module`, from a batch of encoded observations to [row, action] Q-values."""
        self._encoder = stored.encoder
        self._actions = stored.actions
        self._signature = stored.signature
        self.env_id = stored.env_id
        """The environment that it was trained on."""
        self.memory_width = stored.architecture.memory_size
        """How many numbers it remembers, which is 0 unless it has a history or is recurrent."""
        self._has_history = stored.architecture.history is not None
        self._memory: np.ndarray | None = None
        # A caller who never resets it would get wrong actions from the second episode on.
        self._needs_reset = self._has_history

    def reset(self) -> None:
        """Forget the episode so far. Call it whenever the environment is reset."""
        self._memory = None
        self._needs_reset = False

    def q_values(self, observation: Any) -> np.ndarray:
        """The value of each action, for one observation as the environment gives it.

        These are the values that `act` would choose by. Asking for them changes no memory. A
        factored action has those of each part in turn.
        """
        return self._look(self._next_input(observation), self._memory)[0][0]

    def _next_input(self, observation: Any) -> np.ndarray:
        """The episode's next observation, as a batch of one."""
        if self._needs_reset:
            raise UserError(
                f"This policy for {self.env_id} remembers the episode so far (model.history). "
                "Call policy.reset() each time that the environment is reset, and so before its "
                "first action."
            )
        return self._encoded(observation)[None]

    def _encoded(self, observation: Any) -> np.ndarray:
        try:
            return self._encoder(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(f"That is not an observation of {self.env_id}: {error}") from error

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The greedy action for `env.step`, among those that the action mask allows.

        Args:
            observation: As the environment gives it.
            mask: As the environment gives it. A policy that was trained with masks needs one,
                unless the observation holds it.
        """
        encoded = self._next_input(observation)
        q_values, memory = self._look(encoded, self._memory)
        if mask is None and self._signature.mask:
            mask = self._mask_in(observation)
        outputs = self._greedy(q_values[0], mask)
        self._memory = self._remember(encoded, memory, [outputs])
        return self._actions(outputs)

    def _mask_in(self, observation: Any) -> Any:
        name = self._signature.mask_name
        if isinstance(observation, Mapping) and name in observation:
            return observation[name]
        raise UserError(
            f"This policy was trained with the action masks of {self.env_id}, and has not learned "
            f"what forbidden actions are worth. Pass the environment's {name}, as in "
            f"policy.act(observation, info[{name!r}])."
        )

    def _greedy(self, q_values: np.ndarray, mask: Any) -> list[int]:
        """The best allowed output of each branch."""
        actions = self._actions
        if mask is None:
            return actions.first_best(q_values).tolist()
        flags = output_flags(mask, actions, self._signature.mask_layout)
        if not flags.any():
            raise UserError("The mask must allow an action.")
        return actions.first_best(np.where(flags, q_values.clip(LOWEST), -np.inf)).tolist()

    def predict(self, inputs: np.ndarray | Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The `actions` and `q_values` for a batch of the environment's own observations.

        It takes the inputs of the ONNX export by name, or a bare array if there is only one. A
        policy that remembers also gives the next `memory`, and keeps none of its own.
        """
        signature = self._signature
        names = [array.name for array in signature.inputs]
        arrays = inputs if isinstance(inputs, Mapping) else {names[0]: inputs}
        if not arrays.keys() >= set(names) or len({len(arrays[name]) for name in names}) > 1:
            raise UserError(f"This policy takes equally many rows of each of: {', '.join(names)}.")
        rows = range(len(arrays[names[0]]))
        encoded = np.array([self._encoded(signature.observation(arrays, row)) for row in rows])
        q_values, memory = self._look(encoded, arrays[MEMORY] if signature.memory else None)
        masks = arrays[signature.mask.name] if signature.mask else [None] * len(rows)
        best = list(map(self._greedy, q_values, masks))
        values = np.array(list(map(self._actions.picked, best)))
        outputs = {
            array.name: values[:, span].astype(array.dtype).reshape(-1, *array.shape)
            for array, span in zip(signature.actions, self._actions.spans, strict=True)
        }
        outputs[Q_VALUES] = q_values
        if signature.memory:
            outputs[MEMORY] = self._remember(encoded, memory, best)
        return outputs

    def batch_q_values(self, observations: np.ndarray) -> np.ndarray:
        """The [n, action] Q-values of n encoded observations.

        An encoded observation is flat, or uint8 [channel, height, width].
        """
        if self.memory_width:
            raise UserError("This policy remembers. Call `batch_step`, which takes its memory.")
        return self.batch_step(observations)[0]

    def batch_step(
        self, observations: np.ndarray, memory: np.ndarray | None = None, masks: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Q-values of n encoded observations, and the [n, memory_width] memory after them.

        Pass that memory to the next call, with zeros in the rows whose episodes have ended. A
        history holds the best action of each row, so it needs any `masks` that it was trained with.
        """
        q_values, memory = self._look(observations, memory)
        if not self._has_history:
            return q_values, memory
        if masks is None and self._signature.mask:
            raise UserError("This policy remembers its best allowed actions, so pass the masks.")
        best = list(map(self._greedy, q_values, [None] * len(q_values) if masks is None else masks))
        return q_values, self._remember(observations, memory, best)

    def _remember(
        self, observations: np.ndarray, memory: np.ndarray, outputs: list[list[int]]
    ) -> np.ndarray:
        """The memory that `_look` gave, once each row has played its outputs."""
        if not self._has_history:
            return memory
        encoded = torch.from_numpy(np.array(observations, self._encoder.dtype))
        return self.module.remember(encoded, torch.tensor(memory), torch.tensor(outputs)).numpy()

    def _look(
        self, observations: np.ndarray, memory: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Q-values of encoded observations, and the memory before any action is chosen."""
        encoded = np.array(observations, self._encoder.dtype, order="C")
        if encoded.shape[1:] != self._encoder.shape:
            raise UserError(
                f"A policy for {self.env_id} takes observations of shape {self._encoder.shape}, "
                f"not {encoded.shape[1:]}."
            )
        shape = (len(encoded), self.memory_width)
        dtype = self._signature.memory.dtype if self._signature.memory else "float32"
        memory = np.zeros(shape, dtype) if memory is None else np.array(memory, dtype)
        if memory.shape != shape:
            raise UserError(f"The memory must have shape {shape}, not {memory.shape}.")
        with torch.no_grad():
            q_values, next_memory = self.module.step(
                torch.from_numpy(encoded), torch.from_numpy(memory)
            )
        return q_values.numpy(), next_memory.numpy()


def load_policy(
    path: str | os.PathLike[str], *, team: str | None = None, torso: str | None = None
) -> Policy:
    """Load a `policy.safetensors`.

    Args:
        path: The file.
        team: Which team's network, in a file that holds several. By default, the first.
        torso: `module:Class` of your own torso, if it has one. A file never chooses what to import.

    Raises:
        UserError: The file is missing, damaged, or from a newer qsweep.
    """
    return Policy(read_policy(Path(path), team, torso))
