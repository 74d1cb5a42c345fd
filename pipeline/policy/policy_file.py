"""Policy files: final weights with all that is needed to act, and nothing that can run."""

import json
import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from qsweep.envs.actions import Actions
from qsweep.envs.adapters.pettingzoo import team_name
from qsweep.envs.space_checks import MAX_VALUES
from qsweep.envs.spaces import Encoder, Space, leaves
from qsweep.errors import UserError
from qsweep.models.actor import Network
from qsweep.models.architecture import Architecture
from qsweep.models.backend import Backend
from qsweep.models.batches import TaskSpec, Weights
from qsweep.models.config import ModelConfig
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.formats.outputs import upgrade_policy, upgrade_weights
from qsweep.pipeline.policy.signature import Signature

if TYPE_CHECKING:
    from qsweep.models.dqn import DQN

METADATA_KEY = "qsweep"
"""The file's only metadata key, since safetensors writes several in random order."""

MAX_VALUES_A_WEIGHT = 1024
"""The most observed values that any built-in network reads for each of its weights."""

TeamWeights = Mapping[str, Weights]
"""One seed's weights, by team."""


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

    @property
    def _own_weights(self) -> Weights:
        """The network's weights without a mixer's, which are kept only for a warm start."""
        return {
            name: array for name, array in self.weights.items() if not name.startswith("mixer.")
        }

    def fits(self, network: "DQN") -> bool:
        """Whether the weights have the names and the shapes of this network's."""
        return {name: array.shape for name, array in self._own_weights.items()} == network.shapes()

    def network(self, backend: Backend) -> Network:
        """A network with these weights: the backend's dense one if it has one, or else a `DQN`."""
        dense = backend.dense_network(self.architecture, self._own_weights)
        return dense or self.load_into(backend.make_network(self.architecture))

    def load_into(self, network: "DQN") -> "DQN":
        """Load the weights into the network and return it, or refuse if they do not fit."""
        if not self.fits(network):
            raise UserError(f"The weights in {self.name} do not fit the network that it names.")
        return network.load_weights(self.weights)


def read_policy(source: str | Path | bytes, team: str | None, torso: str | None) -> StoredPolicy:
    """Read one team's policy from a policy file of this or an earlier version.

    Args:
        source: The file, or its content.
        team: Which team's network, in a file that holds several. By default, the first.
        torso: `module:Class` of the user's own torso, which a file that needs one is loaded with.
    """
    name = "the policy" if isinstance(source, bytes) else str(source)
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        tensors = safetensors.numpy.load(data)
        description = _description(data)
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


def is_same_policy(stored: bytes, new: bytes) -> bool:
    """Whether the contents of two policy files are the same policy.

    If `stored` has an earlier format, which describes the same weights in other words, only the
    weights are compared.
    """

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
    team_description = teams[team]
    task = TaskSpec.from_json(team_description["task"])
    architecture = Architecture(model, task, description["scales_rewards"])
    prefix = f"{team}/"
    weights = {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
    _check_size(architecture, team_description, sum(array.size for array in weights.values()))
    return StoredPolicy(
        name=name,
        env_id=description["env"],
        architecture=architecture,
        weights=weights,
        encoder=Encoder(team_description["encoder"]),
        actions=Actions(**team_description["actions"]),
        signature=Signature.of(description, team),
    )


def _check_size(
    architecture: Architecture, team_description: Mapping[str, Any], weight_count: int
) -> None:
    """Refuse a description of a network that is too large for the weights in the file.

    A few bytes of description must not make qsweep allocate far more than the file holds.
    """
    task = architecture.task
    has_own_torso = ":" in architecture.config.torso
    values = _flat_size(team_description["encoder"]["space"])
    actions = Actions(**team_description["actions"])
    max_values = MAX_VALUES if has_own_torso else MAX_VALUES_A_WEIGHT * weight_count
    if (
        max(values, math.prod(task.observation_shape)) > max_values
        or task.state_size * (1 + task.agents) > MAX_VALUES_A_WEIGHT * weight_count
        or _flat_size(actions.space) > weight_count
        or (actions.outputs, actions.branches) != (task.actions, task.branches or (task.actions,))
        or architecture.dense_parameters > weight_count
    ):
        raise ValueError(f"it describes a network that does not fit its {weight_count:,} weights")


def _flat_size(space: Space) -> int:
    return sum(
        math.prod(leaf["shape"]) if "shape" in leaf else np.sum(leaf["n"])
        for _, leaf in leaves(space)
    )
