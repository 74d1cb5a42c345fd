"""A log's rows from a Minari dataset on this machine, an episode at a time."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from qsweep.envs.space_checks import parts_of
from qsweep.envs.spaces import Space, describe_space, leaf_values, leaves
from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError
from qsweep.pipeline.datasets.chunks import Chunk, LogSchema, mask_layouts, numbered

OPEN_BOUND = 1e30
"""The size from which a bound counts as open, since environments write the largest float."""

Range = tuple[tuple[int, ...], np.ndarray, np.ndarray]
"""A space's shape, and the lowest and highest of each of its values."""


def read_chunks(folder: Path, schema: LogSchema) -> Iterator[Chunk]:
    """Yield a chunk for each episode of a dataset.

    Args:
        folder: The dataset's `data` folder.
    """
    name = str(folder.parent)
    team = schema.team
    try:
        import minari

        dataset = minari.MinariDataset(folder)
        _check_spaces(name, dataset, team)
        for episode in dataset.iterate_episodes():
            yield _chunk(f"{name}, episode {episode.id}", episode, team, schema.masked)
    except ImportError as error:
        raise UserError(
            f"{name} is a Minari dataset. To read it: pip install 'minari[hdf5]' ({error})"
        ) from error
    except UserError:
        raise
    except (OSError, ValueError, LookupError, AssertionError) as error:
        raise UserError(f"{name} could not be read as a Minari dataset: {error!r}") from error


def _check_spaces(name: str, dataset: Any, team: TeamSpec) -> None:
    """Refuse a dataset of another task. Types may differ, since each value is checked."""
    observations = {path: _range(part) for path, part in _parts(team.observation_space).items()}
    actions = {
        leaf.path: (leaf.shape, np.ravel(leaf.low), np.ravel(leaf.high))
        for leaf in team.actions.leaves
    }
    for field, logged, wanted in [
        ("observation", dataset.observation_space, observations),
        ("action", dataset.action_space, actions),
    ]:
        try:
            parts = _parts(logged)
        except UserError:  # It holds a space that no task has, such as text.
            parts = {}
        fits = parts.keys() == wanted.keys() and all(
            _is_same_range(_range(parts[path]), wanted[path]) for path in wanted
        )
        if not fits:
            raise UserError(
                f"{name}: its {field} space is {logged}, whose keys, shapes or bounds are not the "
                "task's. Check env.id, env.kwargs and env.wrappers."
            )


def _parts(space: spaces.Space[Any]) -> dict[tuple[str, ...], Any]:
    paths = [path for path, _ in leaves(describe_space(space))]
    return dict(zip(paths, (part for _, part in parts_of(space)), strict=True))


def _range(space: Any) -> Range:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        low = space.start
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    return tuple(space.shape), np.ravel(low), np.ravel(high)


def _is_same_range(logged: Range, wanted: Range) -> bool:
    """Whether two ranges have the same shape and bounds.

    A bound that either side leaves open says nothing against the other's.
    """
    if logged[0] != tuple(wanted[0]):
        return False
    wanted_bounds = np.concatenate(wanted[1:], dtype=float)
    logged_bounds = np.concatenate(logged[1:], dtype=float)
    are_finite = (np.abs(wanted_bounds) < OPEN_BOUND) & (np.abs(logged_bounds) < OPEN_BOUND)
    return bool(np.allclose(wanted_bounds[are_finite], logged_bounds[are_finite]))


def _chunk(place: str, episode: Any, team: TeamSpec, masked: bool) -> Chunk:
    steps = len(episode)
    per_step = {
        "action": _flat(episode.actions, team.actions.space),
        "reward": np.reshape(episode.rewards, (steps, 1)),
        "terminated": np.reshape(episode.terminations, (steps, 1)),
    }
    # An episode has one observation more than it has steps.
    values = {
        field: np.vstack([table, np.full(table.shape[1], np.nan)])
        for field, table in per_step.items()
    }
    values["observation"] = _flat(episode.observations, team.encoder.description["space"])
    if masked:
        values["mask"] = _masks(place, episode, team)
    for field, table in values.items():
        if len(table) != steps + 1:
            raise UserError(f"{place}: its {field}s are too few or too many for {steps} steps.")
    columns = {field: numbered(field, table.shape[1]) for field, table in values.items()}
    labels = pa.repeat(str(episode.id), steps + 1)
    return Chunk(
        episode=labels,
        values=values,
        columns=columns,
        place=partial("{}, step {}".format, place),
    )


def _flat(values: Any, space: Space) -> np.ndarray:
    return np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaf_values(values, space)])


def _masks(place: str, episode: Any, team: TeamSpec) -> np.ndarray:
    sizes = mask_layouts(team)
    for holder in (episode.infos, episode.observations):
        if isinstance(holder, Mapping) and team.mask_name in holder:
            masks = holder[team.mask_name]
            if isinstance(masks, np.ndarray) and masks[0].size in sizes:
                return masks.reshape(len(masks), -1)
    raise UserError(
        f"{place}: neither its infos nor its observations have an array {team.mask_name} with a "
        "flag for each action. To learn without masks, set agent.use_action_mask: false."
    )
