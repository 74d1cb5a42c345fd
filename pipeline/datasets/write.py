"""Writing a log as CSV or Parquet, a row at a time."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from gymnasium import spaces

from qsweep.envs.action_masks import JOINT, PARTS, flags_by_part, mask_size, usual_layout
from qsweep.envs.actions import Exact
from qsweep.envs.space_checks import parts_of
from qsweep.envs.spaces import Space, leaf_values
from qsweep.envs.vector import TeamSpec
from qsweep.pipeline.datasets.chunks import PARQUET_SUFFIX, all_headings, check_loggable, numbered

BUFFER_BYTES = 2**25


class LogWriter:
    """A writer of one agent's episodes, in the format that the path's suffix names.

    Each observation begins a row, which stays without an action unless a step is added.
    """

    def __init__(self, path: Path, team: TeamSpec) -> None:
        check_loggable(team)
        self._team = team
        actions = team.actions
        layout = JOINT if (team.mask_layout or usual_layout(actions)) == JOINT else PARTS
        self._is_by_part = layout == PARTS
        flags = mask_size(actions, layout) if team.masked else 0
        leaves = [leaf for _, leaf in parts_of(team.observation_space)]
        types = {
            "observation": [_type(leaf) for leaf in leaves for _ in np.ndindex(leaf.shape or ())],
            "mask": ["int8"] * flags,
            "action": [
                "float64" if leaf.is_float else "int64"
                for leaf in actions.leaves
                for _ in leaf.sizes
            ],
        }
        columns = {field: numbered(field, len(kinds)) for field, kinds in types.items()}
        headings = ["episode", *all_headings(columns), "reward", "terminated"]
        kinds = [
            "int64",
            *types["observation"],
            *types["mask"],
            *types["action"],
            "float64",
            "int8",
        ]
        self._schema = pa.schema(zip(headings, kinds, strict=True))
        self._rows = np.empty((BUFFER_BYTES // (8 * len(headings)) + 1, len(headings)))
        self._count = 0
        if path.suffix.lower() == PARQUET_SUFFIX:
            self._writer = pq.ParquetWriter(path, self._schema)
        else:
            delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
            options = pyarrow.csv.WriteOptions(delimiter=delimiter, quoting_header="none")
            self._writer = pyarrow.csv.CSVWriter(str(path), self._schema, write_options=options)

    def add_observation(self, episode: int, raw: Any, allowed: np.ndarray | None) -> None:
        """Begin a row.

        Args:
            episode: The episode's label.
            raw: The observation as the environment gave it.
            allowed: A flag for each output, or None if the task has no masks.
        """
        if self._count == len(self._rows):
            self._flush()
        if allowed is not None and self._is_by_part:
            allowed = flags_by_part(allowed, self._team.actions)
        observation = _flat(raw, self._team.encoder.description["space"])
        cells = np.hstack([episode, observation, [] if allowed is None else allowed])
        self._rows[self._count] = np.nan
        self._rows[self._count, : len(cells)] = cells
        self._count += 1

    def action_values(self, outputs: np.ndarray) -> np.ndarray:
        """The value of each part, for an action as `VectorEnv.step` takes it."""
        if isinstance(outputs[0], Exact):
            return _flat(outputs[0].action, self._team.actions.space)
        return self._team.actions.picked(outputs.tolist())

    def add_step(self, action_values: np.ndarray, reward: float, terminated: bool) -> None:
        """Complete the latest row with the step that was taken from its observation."""
        cells = [*action_values, reward, terminated]
        self._rows[self._count - 1, -len(cells) :] = cells

    def close(self) -> None:
        """Write the buffered rows, and close the file."""
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        arrays = [
            pa.array(column, mask=np.isnan(column)).cast(kind, safe=False)
            for column, kind in zip(self._rows[: self._count].T, self._schema.types, strict=True)
        ]
        self._count = 0
        self._writer.write_batch(pa.record_batch(arrays, schema=self._schema))


def _type(leaf: spaces.Space[Any]) -> str:
    """The Arrow type of the columns for one part of an observation.

    A float32 is written as a float64, whose digits any reader turns into the same number.
    """
    if not isinstance(leaf, spaces.Box):
        return "int64"
    return "uint8" if leaf.dtype == np.uint8 else "float64"


def _flat(value: Any, space: Space) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in leaf_values(value, space)], dtype=float)
