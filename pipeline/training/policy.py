"""Policy files: final weights with all that is needed to act, and nothing that can run."""

import json
import math
import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
import torch

from qsweep.envs.actions import Actions
from qsweep.envs.adapters.pettingzoo import team_name
from qsweep.envs.space_checks import MAX_VALUES
from qsweep.envs.spaces import Encoder, Space, leaves
from qsweep.errors import UserError
from qsweep.models.architecture import Architecture
from qsweep.models.batches import TaskSpec
from qsweep.models.config import ModelConfig
from qsweep.models.dqn import DQN, Weights
from qsweep.models.q_function import QFunction
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.formats.outputs import upgrade_policy, upgrade_weights
from qsweep.pipeline.signature import MEMORY, Q_VALUES, Signature

if TYPE_CHECKING:
    from qsweep.pipeline.training.task import Task

METADATA_KEY = "qsweep"
"""The only one: safetensors writes several in random order."""

MAX_VALUES_A_WEIGHT = 1024
"""No built-in network reads more observed values than this for each of its weights."""

LOWEST = np.finfo(np.float32).min

TeamWeights = Mapping[str, Weights]
"""One seed's weights, by team."""


def policy_bytes(task: "Task", weights: TeamWeights) -> bytes:
    teams = task.spec.teams
    description = {
        "format": "policy",
        "version": VERSIONS["policy"],
        "env": task.config.env.id,
        "notes": task.spec.notes,
        "model": task.model.model_dump(mode="json"),
        "scales_rewards": task.config.agent.scales_rewards,
        "teams": {
            team: {
                "task": asdict(task.architectures[team].task),
                "encoder": teams[team].encoder.description,
                "actions": asdict(teams[team].actions),
                "mask_name": teams[team].mask_name,
                "mask_dtype": teams[team].mask_dtype,
                "mask_by_part": teams[team].mask_by_part,
            }
            for team in weights
        },
    }
    tensors = {f"{team}/{name}": array for team in weights for name, array in weights[team].items()}
    return safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(description)})


@dataclass(frozen=True)
class StoredPolicy:
    """One team's part of a policy file."""

    name: str
    """What messages call the file."""
    env_id: str
    architecture: Architecture
    weights: Weights
    encoder: Encoder
    actions: Actions
    signature: Signature

    def fits(self, network: DQN) -> bool:
        """A mixer's weights are kept beside the network's only for a warm start."""
        shapes = {n: array.shape for n, array in self.weights.items() if not n.startswith("mixer.")}
        return shapes == network.shapes()

    def load_into(self, network: DQN) -> DQN:
        if not self.fits(network):
            raise UserError(f"The weights in {self.name} do not fit the network that it names.")
        return network.load_weights(self.weights)


class Policy:
    """A trained Q-network, on the CPU. `load_policy` makes one.

    A recurrent policy remembers what `act` was shown since the last `reset`. Each agent of a team
    then needs a `Policy` of its own.
    """

    def __init__(self, stored: StoredPolicy) -> None:
        self.module = QFunction(stored.load_into(DQN(stored.architecture))).eval()
        """A `torch.nn.Module`, from a batch of encoded observations to [row, action] Q-values."""
        self._encoder, self._actions = stored.encoder, stored.actions
        self._signature = stored.signature
        self.env_id = stored.env_id
        """The environment that it was trained on."""
        self.memory_width = stored.architecture.hidden_state_size
        """How many numbers it remembers, which is 0 unless it is recurrent."""
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far. Call it whenever the environment is reset."""
        self._memory: np.ndarray | None = None

    def q_values(self, observation: Any) -> np.ndarray:
        """The value of each action, for one observation as the environment gives it.

        These are the values that `act` would choose by. Asking for them changes no memory. A
        factored action has those of each part in turn.
        """
        return self._look(observation)[0]

    def _look(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        q_values, memory = self.batch_step(self._encoded(observation)[None], self._memory)
        return q_values[0], memory

    def _encoded(self, observation: Any) -> np.ndarray:
        try:
            return self._encoder(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(f"That is not an observation of {self.env_id}: {error}") from error

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The greedy action for `env.step`, among those whose entry in `mask` is not 0."""
        q_values, memory = self._look(observation)
        action, self._memory = self._actions(self._greedy(q_values, mask)), memory
        return action

    def _greedy(self, q_values: np.ndarray, mask: Any) -> list[int]:
        """The best allowed output of each branch."""
        actions = self._actions
        flags = np.asarray(np.ones(q_values.shape) if mask is None else actions.flags(mask), bool)
        if flags.shape == q_values.shape:
            outputs = actions.first_best(np.where(flags, q_values.clip(LOWEST), -np.inf))
            if flags[outputs].all():
                return outputs.tolist()
        entries = actions.mask_size if actions.is_factored else len(q_values)
        raise UserError(f"The mask must have {entries} entries, and allow an action.")

    def predict(self, inputs: np.ndarray | Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The `actions` and `q_values` for a batch of the environment's own observations.

        It takes the inputs of the ONNX export by name, or a bare array if there is only one. A
        recurrent policy also gives the next `memory`, and keeps none of its own.
        """
        signature, names = self._signature, [array.name for array in self._signature.inputs]
        arrays = inputs if isinstance(inputs, Mapping) else {names[0]: inputs}
        if not arrays.keys() >= set(names) or len({len(arrays[name]) for name in names}) > 1:
            raise UserError(f"This policy takes equally many rows of each of: {', '.join(names)}.")
        rows = range(len(arrays[names[0]]))
        encoded = np.array([self._encoded(signature.observation(arrays, row)) for row in rows])
        q_values, memory = self.batch_step(encoded, arrays[MEMORY] if signature.memory else None)
        masks = arrays[signature.mask.name] if signature.mask else [None] * len(rows)
        values = np.array(
            [self._actions.picked(best) for best in map(self._greedy, q_values, masks)]
        )
        outputs = {
            array.name: values[:, span].astype(array.dtype).reshape(-1, *array.shape)
            for array, span in zip(signature.actions, self._actions.spans, strict=True)
        } | {Q_VALUES: q_values}
        return outputs | {MEMORY: memory} if signature.memory else outputs

    def batch_q_values(self, observations: np.ndarray) -> np.ndarray:
        """[n, action] values of n encoded observations: flat, or uint8 [channel, height, width]."""
        if self.memory_width:
            raise UserError("This policy is recurrent. Call `batch_step`, which takes its memory.")
        return self.batch_step(observations)[0]

    def batch_step(
        self, observations: np.ndarray, memory: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Q-values of n encoded observations, and the [n, memory_width] memory after them.

        Pass that memory to the next call, with zeros in the rows whose episodes have ended.
        """
        encoded = np.array(observations, self._encoder.dtype, order="C")
        if encoded.shape[1:] != self._encoder.shape:
            raise UserError(
                f"A policy for {self.env_id} takes observations of shape {self._encoder.shape}, "
                f"not {encoded.shape[1:]}."
            )
        shape = (len(encoded), self.memory_width)
        memory = np.zeros(shape, np.float32) if memory is None else np.array(memory, np.float32)
        if memory.shape != shape:
            raise UserError(f"The memory must have shape {shape}, not {memory.shape}.")
        with torch.no_grad():
            q_values, after = self.module.step(torch.from_numpy(encoded), torch.from_numpy(memory))
        return q_values.numpy(), after.numpy()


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


def read_policy(source: str | Path | bytes, team: str | None, torso: str | None) -> StoredPolicy:
    """`source` is a file, or a file's content."""
    name = "the policy" if isinstance(source, bytes) else str(source)
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        tensors, description = safetensors.numpy.load(data), _description(data)
        if description["format"] != "policy":
            raise UserError(f"{name} holds {description['format']}, not a policy.")
        check_version("policy", description["version"], name)
        return _one_team(name, upgrade_policy(description), upgrade_weights(tensors), team, torso)
    except UserError:
        raise
    except FileNotFoundError:
        raise UserError(f"There is no policy file {name}.") from None
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"{name} is damaged, or not a qsweep policy ({error}).") from error


def policy_for(source: str | Path | bytes, task: "Task", team: str) -> StoredPolicy:
    """One team's part of a policy file, refused unless it is for this environment."""
    config, about = task.config, task.spec.teams[team]
    policy = read_policy(
        source, task.learned[0] if task.spec.turn_based else team, config.model.torso
    )
    if policy.env_id not in (config.env.id, task.trained_on):
        raise UserError(f"{policy.name} is a policy for {policy.env_id}, not for {config.env.id}.")
    if not (policy.actions == about.actions and policy.encoder.is_like(about.encoder)):
        raise UserError(
            f"{policy.name} is a policy for {policy.env_id} with other observations or actions: "
            "check env.kwargs, env.wrappers, env.atari, env.scale_observations, env.action_bins "
            "and env.max_joint_actions."
        )
    return policy


def is_same_policy(stored: bytes, new: bytes) -> bool:
    """An earlier version of the format describes the same weights in other words."""

    def weights(data: bytes) -> dict[str, bytes]:
        tensors = upgrade_weights(safetensors.numpy.load(data))
        return {name: array.tobytes() for name, array in tensors.items()}

    with suppress(struct.error, safetensors.SafetensorError, ValueError, LookupError, TypeError):
        is_older = _description(stored)["version"] < VERSIONS["policy"]
        return weights(stored) == weights(new) if is_older else stored == new
    return False


def _description(data: bytes) -> Any:
    # safetensors reads metadata only from a file. Its header is JSON, after the JSON's length.
    end = 8 + struct.unpack_from("<Q", data)[0]
    return json.loads(json.loads(data[8:end])["__metadata__"][METADATA_KEY])


def _one_team(
    name: str, description: Any, tensors: Weights, team: str | None, torso: str | None
) -> StoredPolicy:
    teams = description["teams"]
    team = team or next(iter(teams))
    if team not in teams and team_name(team) in teams:
        team = team_name(team)  # One agent of a team plays by the team's network.
    if team not in teams:
        raise UserError(
            f"{name} has no network for {team!r}: it is for {', '.join(teams)} "
            f"in {description['env']}."
        )
    model = ModelConfig.model_validate(description["model"])
    if ":" in model.torso:
        if torso is None or ":" not in torso:
            raise UserError(
                f"{name} needs the torso {model.torso}, and loading a file never imports code. "
                f"If you trust it, name it yourself: torso={model.torso!r}, or model.torso."
            )
        model = model.model_copy(update={"torso": torso})
    about, prefix = teams[team], f"{team}/"
    task = TaskSpec.from_json(about["task"])
    architecture = Architecture(model, task, description["scales_rewards"])
    weights = {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
    _check_size(architecture, about, sum(array.size for array in weights.values()))
    return StoredPolicy(
        name,
        description["env"],
        architecture,
        weights,
        Encoder(about["encoder"]),
        Actions(**about["actions"]),
        Signature.of(description, team),
    )


def _check_size(architecture: Architecture, about: Mapping[str, Any], stored: int) -> None:
    """A few bytes of description must not make qsweep allocate far more than the file holds."""
    task, is_own = architecture.task, ":" in architecture.config.torso
    values, actions = _flat_size(about["encoder"]["space"]), Actions(**about["actions"])
    max_values = MAX_VALUES if is_own else MAX_VALUES_A_WEIGHT * stored
    if (
        max(values, math.prod(task.observation_shape)) > max_values
        or task.state_size * (1 + task.agents) > MAX_VALUES_A_WEIGHT * stored
        or _flat_size(actions.space) > stored
        or (actions.outputs, actions.branches) != (task.actions, task.branches or (task.actions,))
        or architecture.dense_parameters > stored
    ):
        raise ValueError(f"it describes a network that does not fit its {stored:,} weights")


def _flat_size(space: Space) -> int:
    return sum(
        math.prod(leaf["shape"]) if "shape" in leaf else np.sum(leaf["n"])
        for _, leaf in leaves(space)
    )
