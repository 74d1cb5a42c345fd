"""Policy files: final weights with all that is needed to act, and nothing that can run."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from qsweep.envs.observations import Encoder
from qsweep.errors import UserError
from qsweep.models.exploration import allowed
from qsweep.models.networks.q_network import Architecture, QNetwork, Weights
from qsweep.models.settings import ModelSettings
from qsweep.models.task import Task
from qsweep.pipeline.training.setting import Setting

FORMAT_VERSION = 1
METADATA_KEY = "qsweep"
"""The only one: safetensors writes several in random order."""

TeamWeights = Mapping[str, Weights]
"""One seed's weights, by team."""


def policy_bytes(setting: Setting, weights: TeamWeights) -> bytes:
    config, teams = setting.config, setting.spec.teams
    description = {
        "format": "policy",
        "version": FORMAT_VERSION,
        "env": config.env.id,
        "notes": setting.spec.notes,
        "model": config.model.model_dump(mode="json"),
        "mixer": config.agent.mixer,
        "teams": {
            team: {
                "task": asdict(setting.task(team)),
                "encoder": teams[team].encoder.description,
                "first_action": teams[team].first_action,
            }
            for team in weights
        },
    }
    tensors = {f"{team}/{name}": array for team in weights for name, array in weights[team].items()}
    return safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(description)})


class Policy:
    """A trained Q-network, on the CPU. `load_policy` makes one."""

    def __init__(self, network: QNetwork, encoder: Encoder, first_action: int, env_id: str) -> None:
        self._network, self._encoder, self._first_action = network, encoder, first_action
        self.env_id = env_id
        """The environment that it was trained on."""

    def q_values(self, observation: Any) -> np.ndarray:
        """The value of each action, for one observation as the environment gives it."""
        try:
            encoded = self._encoder(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(f"That is not an observation of {self.env_id}: {error}") from error
        return self.batch_q_values(encoded[None])[0]

    def act(self, observation: Any, mask: Sequence[int] | np.ndarray | None = None) -> int:
        """The greedy action, among those whose entry in `mask` is not 0."""
        q_values = self.q_values(observation)
        if mask is not None:
            mask = np.asarray(mask, bool)
            if mask.shape != q_values.shape or not mask.any():
                raise UserError(f"The mask must have {len(q_values)} entries, and allow an action.")
        return int(allowed(q_values, mask).argmax()) + self._first_action

    def batch_q_values(self, observations: np.ndarray) -> np.ndarray:
        """[n, action] values of n encoded observations: flat, or uint8 [channel, height, width]."""
        encoded = np.array(observations, self._encoder.dtype)
        if encoded.shape[1:] != self._encoder.shape:
            raise UserError(
                f"A policy for {self.env_id} takes observations of shape {self._encoder.shape}, "
                f"not {encoded.shape[1:]}."
            )
        return self._network.q_values(encoded[None])[0]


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
    try:
        with safetensors.safe_open(path, "np") as file:
            description = json.loads(file.metadata()[METADATA_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if description["format"] != "policy":
            raise UserError(f"{path} holds {description['format']}, not a policy.")
        if description["version"] > FORMAT_VERSION:
            raise UserError(
                f"{path} has policy format version {description['version']}, and this qsweep "
                f"reads up to {FORMAT_VERSION}. Upgrade qsweep."
            )
        return _rebuild(Path(path), description, tensors, team, torso)
    except UserError:
        raise
    except FileNotFoundError:
        raise UserError(f"There is no policy file {path}.") from None
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged, or not a qsweep policy ({error}).") from error


def _rebuild(
    path: Path, description: Any, tensors: Weights, team: str | None, torso: str | None
) -> Policy:
    teams = description["teams"]
    team = team or next(iter(teams))
    if team not in teams:
        raise UserError(
            f"{path} has no network for {team!r}: it is for {', '.join(teams)} "
            f"in {description['env']}."
        )
    model = ModelSettings.model_validate(description["model"])
    if ":" in model.torso:
        if torso is None or ":" not in torso:
            raise UserError(
                f"{path} needs the torso {model.torso}, and loading a file never imports code. "
                f"If you trust it, name it yourself: torso={model.torso!r}, or model.torso."
            )
        model = model.model_copy(update={"torso": torso})
    about = teams[team]
    task = Task(**about["task"] | {"observation_shape": tuple(about["task"]["observation_shape"])})
    architecture = Architecture(model, task, description["mixer"])
    prefix = f"{team}/"
    weights = {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
    if {name: array.shape for name, array in weights.items()} != architecture.layout.shapes:
        raise UserError(f"The weights in {path} do not fit the network that it names.")
    network = architecture.build([weights])
    return Policy(network, Encoder(about["encoder"]), about["first_action"], description["env"])


def load_network(path: str | Path, setting: Setting, team: str) -> QNetwork:
    """A file's network for one team, refused unless it is for this environment."""
    config, about = setting.config, setting.spec.teams[team]
    policy = load_policy(path, team=team, torso=config.model.torso)
    if policy.env_id != config.env.id:
        raise UserError(f"{path} is a policy for {policy.env_id}, not for {config.env.id}.")
    actions = policy._network.architecture.task.actions
    if (policy._encoder.description, actions) != (
        about.encoder.description,
        len(about.action_names),
    ):
        raise UserError(
            f"{path} is a policy for {policy.env_id} with other observations or actions: "
            "check env.kwargs, env.atari and env.scale_observations."
        )
    return policy._network
