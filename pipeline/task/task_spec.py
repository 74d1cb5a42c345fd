"""What a network is told of a team's spaces, and the `model` params that those rule out."""

from typing import Any

from gymnasium import spaces

from qsweep.envs.images import Images, describe_image, has_colours_last, is_image, is_large_image
from qsweep.envs.spaces import measured_spans, remembered_spans, spans_of, table_spans
from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError
from qsweep.models import smoothing
from qsweep.models.batches import MIN_NATURE_IMAGE, Part, TaskSpec
from qsweep.models.config import (
    ModelConfig,
)
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.task import needs


def task_spec(spec: TeamSpec, config: Config, model: ModelConfig) -> TaskSpec:
    """The shapes of what one team's network sees and does.

    Args:
        model: The `model` params, with whatever has been chosen for `auto`.
    """
    agent = config.agent
    is_standardised = config.env.scale_observations == "auto" and not spec.encoder.pixels
    space = spec.observation_space
    parts = _parts_for(spec, model.torso)
    images = [part.key for part in parts if part.image_range]
    table = table_spans(space, spec.actions.outputs) if model.torso == "rows" else ()
    only_flags = not any(isinstance(part, spaces.Box) for _, part, _ in spans_of(space))
    return TaskSpec(
        observation_shape=spec.encoder.shape,
        observation_dtype=spec.encoder.dtype,
        actions=spec.actions.outputs,
        agents=spec.agents,
        pixels=spec.encoder.pixels,
        stacked_frames=spec.stacked_frames,
        masked=spec.masked and agent.use_action_mask,
        agents_leave=spec.agents_leave,
        state_size=spec.state_size if agent.mixer == "qmix" else 0,
        parts=parts,
        standardised=measured_spans(space, images) if is_standardised else (),
        branches=spec.actions.branches if spec.actions.is_factored else (),
        remembered=remembered_spans(space, table) if model.history_steps else (),
        table=table,
        ordered_parts=tuple(spec.actions.parts) if model.ordered_actions is True else (),
        only_flags=only_flags and spec.scaled is not True,
    )


def _parts_for(team: TeamSpec, torso: str) -> tuple[Part, ...]:
    """The entries of a Dict observation, if this value of `model.torso` reads them one by one."""
    if torso in ("none", "pixels", "rows"):
        return ()
    parts = _parts(team)
    if torso != "auto":
        return parts
    # A torso that was asked for takes any large array for an image, and `auto` only a clear one.
    space: Any = team.observation_space
    images = [part for part in parts if part.image_range]
    are_images = all(is_image(space[part.key]) for part in images)
    fit = all(min(part.encoded_shape[1:]) >= MIN_NATURE_IMAGE for part in images)
    return parts if images and are_images and fit else ()


def _parts(team: TeamSpec) -> tuple[Part, ...]:
    """The entries of a Dict observation, in the order in which the encoder lays them out."""
    space = team.observation_space
    if not isinstance(space, spaces.Dict):
        return ()
    parts = []
    for key, entry in space.items():
        shape = entry.shape if isinstance(entry, spaces.Box) else (spaces.flatdim(entry),)
        image = describe_image(entry, Images.BOUNDED)
        if image is None or not is_large_image(shape):
            parts.append(Part(key, shape))
        else:
            low, high = (-1, 1) if team.scaled is True else image.get("range", (0, 255))
            channels_last = image.get("channels_last", has_colours_last(shape))
            parts.append(
                Part(key=key, shape=shape, image_range=(low, high), channels_last=channels_last)
            )
    return tuple(parts)


def check_network(config: Config, team: TeamSpec) -> None:
    """Refuse `model` params that a learned team's observations or actions do not allow."""
    model = config.model
    name = config.env.id
    if model.history_steps and team.encoder.pixels:
        raise UserError(
            f"model.history does not remember images, and {name}'s observation is one. Stack them "
            "with gymnasium.wrappers:FrameStackObservation, or use model.recurrent."
        )
    if model.torso == "rows" and not needs.has_table(team):
        raise UserError(
            "model.torso: rows needs a Discrete action, and an observation that holds a Sequence "
            f"or an array with a row for each action. {name} has {team.actions.outputs} actions, "
            f"and its observations are {team.observation_space}."
        )
    if model.torso == "rows" and config.env.scale_observations is True:
        raise UserError(
            "model.torso: rows takes a row of zeros for padding, and env.scale_observations: true "
            "would change those. Use auto or false."
        )
    if model.ordered_actions is True and team.actions.outputs > smoothing.MAX_OUTPUTS:
        raise UserError(
            f"model.ordered_actions takes up to {smoothing.MAX_OUTPUTS:,} outputs, and {name} has "
            f"{team.actions.outputs:,}. Lower env.action_bins or env.max_joint_actions."
        )
