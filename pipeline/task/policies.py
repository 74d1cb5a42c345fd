"""The policy files of a task: writing one from its weights, and reading one that must fit it."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors.numpy

from qsweep.envs.action_masks import usual_layout
from qsweep.errors import UserError
from qsweep.pipeline.formats import VERSIONS
from qsweep.pipeline.policy.policy_file import METADATA_KEY, StoredPolicy, TeamWeights, read_policy
from qsweep.pipeline.task.task import Task


def policy_bytes(task: Task, weights: TeamWeights) -> bytes:
    """The contents of a policy file: these weights, with a description of their task."""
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
                "mask_layout": teams[team].mask_layout or usual_layout(teams[team].actions),
            }
            for team in weights
        },
    }
    tensors = {f"{team}/{name}": array for team in weights for name, array in weights[team].items()}
    return safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(description)})


def policy_for(source: str | Path | bytes, task: Task, team: str) -> StoredPolicy:
    """One team's part of a policy file, refused unless it is for this environment.

    Args:
        source: The file's path or its contents.
    """
    config = task.config
    spec = task.spec.teams[team]
    if not isinstance(source, bytes):
        source = task.session.path(source)
    # In a turn-based game, one network plays both sides.
    stored_team = task.learned[0] if task.spec.turn_based else team
    policy = read_policy(source, stored_team, config.model.torso)
    if policy.env_id not in (config.env.id, task.trained_on):
        raise UserError(f"{policy.name} is a policy for {policy.env_id}, not for {config.env.id}.")
    if not (policy.actions.is_like(spec.actions) and policy.encoder.is_like(spec.encoder)):
        raise UserError(
            f"{policy.name} is a policy for {policy.env_id} with other observations or actions: "
            "check env.kwargs, env.wrappers, env.atari, env.scale_observations, env.action_bins "
            "and env.max_joint_actions."
        )
    return policy
