"""A log's rows from a Minari dataset on this machine, an episode at a time."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from qsweep.envs.spaces import Space, describe_space, leaf_values, leaves
from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError
from qsweep.pipeline.logs.columns import Chunk, numbered


def read_chunks(folder: Path, team: TeamSpec, masked: bool) -> Iterator[Chunk]:
    """`folder` is the dataset's `data`."""
    name = str(folder.parent)
    try:
        import minari

        dataset = minari.MinariDataset(folder)
        _check_space(
            name, "observation", dataset.observation_space, team.encoder.description["space"]
        )
        _check_space(name, "action", dataset.action_space, team.actions.space)
        for episode in dataset.iterate_episodes():
            yield _chunk(f"{name}, episode {episode.id}", episode, team, masked)
    except ImportError as error:
        raise UserError(
            f"{name} is a Minari dataset. To read it: pip install 'qsweep[minari]' ({error})"
        ) from error
    except UserError:
        raise
    except (OSError, ValueError, LookupError, AssertionError) as error:
        raise UserError(f"{name} could not be read as a Minari dataset: {error!r}") from error


def _check_space(name: str, field: str, logged: Any, wanted: Space) -> None:
    """Bounds and types may differ, since each value is checked."""

    def form(space: Space) -> dict[tuple[str, ...], Any]:
        return {
            path: tuple(leaf.get("shape", np.shape(leaf.get("n", 0))))
            for path, leaf in leaves(space)
        }

    try:
        fits = form(describe_space(logged)) == form(wanted)
    except UserError:  # It holds a space that no task has, such as text.
        fits = False
    if not fits:
        raise UserError(
            f"{name}: its {field} space is {logged}, whose keys or shapes are not the task's. "
            "Check env.id, env.kwargs and env.wrappers."
        )


def _chunk(place: str, episode: Any, team: TeamSpec, masked: bool) -> Chunk:
    steps = len(episode)
    of_steps = {
        "action": _flat(episode.actions, team.actions.space),
        "reward": np.reshape(episode.rewards, (steps, 1)),
        "terminated": np.reshape(episode.terminations, (steps, 1)),
    }
    # An episode has one observation more than it has steps.
    values = {
        field: np.vstack([table, np.full(table.shape[1], np.nan)])
        for field, table in of_steps.items()
    }
    values["observation"] = _flat(episode.observations, team.encoder.description["space"])
    if masked:
        values["mask"] = _masks(place, episode, team)
    for field, table in values.items():
        if len(table) != steps + 1:
            raise UserError(f"{place}: its {field}s are too few or too many for {steps} steps.")
    columns = {field: numbered(field, table.shape[1]) for field, table in values.items()}
    labels = pa.repeat(str(episode.id), steps + 1)
    return Chunk(labels, values, columns, partial("{}, step {}".format, place))


def _flat(values: Any, space: Space) -> np.ndarray:
    return np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaf_values(values, space)])


def _masks(place: str, episode: Any, team: TeamSpec) -> np.ndarray:
    sizes = team.actions.outputs, team.actions.mask_size
    for holder in (episode.infos, episode.observations):
        if isinstance(holder, Mapping) and team.mask_name in holder:
            masks = holder[team.mask_name]
            if isinstance(masks, np.ndarray) and masks[0].size in sizes:
                return masks.reshape(len(masks), -1)
    raise UserError(
        f"{place}: neither its infos nor its observations have an array {team.mask_name} with a "
        "flag for each action. To learn without masks, set agent.use_action_mask: false."
    )
