"""The batches of a Gymnasium vector environment: its observations, infos, masks and actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from qsweep.envs.action_masks import JOINT, allowed_outputs, allowed_rows
from qsweep.envs.actions import Actions
from qsweep.envs.fixed_size import PaddedRows, TextFlags
from qsweep.envs.space_checks import OutsideSpace, parts_of
from qsweep.envs.spaces import leaf_values, nested
from qsweep.envs.vector import TeamSpec


def observation_row(batch: Any, index: int, space: spaces.Space[Any]) -> Any:
    """One environment's observation, out of a batch of observations of this space."""
    if isinstance(space, spaces.Dict):
        return {key: observation_row(batch[key], index, part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        pairs = zip(batch, space.spaces, strict=True)
        return tuple(observation_row(entry, index, part) for entry, part in pairs)
    return batch[index]


def info_entry(info: Mapping[str, Any], key: str, index: int) -> Any:
    """One environment's entry of a batched info, or None if it has none.

    As in Gymnasium, the flags under `_key` say which environments have one.
    """
    flags = info.get(f"_{key}")
    if key not in info or (flags is not None and not flags[index]):
        return None
    return _entry(info[key], index)


def _entry(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return info_row(batch, index)
    if isinstance(batch, tuple):
        return tuple(_entry(part, index) for part in batch)
    return batch if np.isscalar(batch) else batch[index]


def info_row(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One environment's info, out of a batched one."""
    entries = {key: info_entry(info, key, index) for key in info if not _is_flags(key, info)}
    return {key: entry for key, entry in entries.items() if entry is not None}


def _is_flags(key: Any, info: Mapping[str, Any]) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in info


class BatchEncoder:
    """Encodes a batch of observations into what a team's `Encoder` gives for each of them."""

    def __init__(self, team: TeamSpec, count: int) -> None:
        self._encoder = team.encoder
        self._space = team.observation_space
        self._leaves = [leaf for _, leaf in parts_of(team.observation_space)]
        self._count = count

    def __call__(self, batch: Any) -> np.ndarray:
        """The [env, ...] encoded observations, in a new array."""
        count = self._count
        arrays = leaf_values(batch, self._encoder.description["space"])
        if all(map(self._is_plain, self._leaves, arrays)):
            columns = [array.reshape(count, -1) for array in arrays]
            raw = columns[0] if len(columns) == 1 else np.hstack(columns)
            return np.ascontiguousarray(self._encoder.encode_rows(raw))
        if sizes := {len(array) for array in arrays} - {count}:
            raise OutsideSpace(f"{sizes.pop()} rows, where num_envs is {count}")
        # The encoder of single observations reads texts and sequences, and says what is wrong.
        rows = [observation_row(batch, index, self._space) for index in range(count)]
        return np.array([self._encoder(row) for row in rows], order="C")

    def _is_plain(self, leaf: spaces.Space[Any], values: Any) -> bool:
        """Whether one leaf's values are an array that needs no further check to be encoded."""
        if isinstance(leaf, TextFlags | PaddedRows) or not isinstance(values, np.ndarray):
            return False
        if values.shape != (self._count, *(leaf.shape or ())):
            return False
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            last = leaf.start + (sizes - 1)
            return values.dtype.kind in "iu" and _lies_within(values, leaf.start, last)
        if bounds := self._encoder.description.get("range"):
            return _lies_within(values, *bounds)
        dtype = np.dtype(leaf.dtype)
        return np.can_cast(values.dtype, dtype, "same_kind" if dtype.kind == "f" else "safe")


def _lies_within(values: np.ndarray, low: Any, high: Any) -> bool:
    return bool(((low <= values) & (values <= high)).all())


def mask_row(team: TeamSpec, batch: Any, info: Mapping[str, Any], index: int) -> Any:
    """One environment's action mask, from a batch of infos or of observations, or else None."""
    mask = info_entry(info, team.mask_name, index)
    if mask is None and isinstance(batch, Mapping):
        return info_entry(batch, team.mask_name, index)
    return mask


def allowed_batch(team: TeamSpec, batch: Any, info: Mapping[str, Any], count: int) -> np.ndarray:
    """The [env, output] flags of what each environment's mask allows."""
    name = team.mask_name
    actions = team.actions
    holder = batch if isinstance(batch, Mapping) and name not in info else info
    masks = holder.get(name)
    is_table = isinstance(masks, np.ndarray) and masks.shape == (count, actions.choices)
    if is_table and np.all(holder.get(f"_{name}", True)):
        return allowed_rows(np.ascontiguousarray(masks), actions, JOINT)
    allowed = np.empty((count, actions.outputs), bool)
    for index in range(count):
        mask = mask_row(team, batch, info, index)
        allowed[index] = allowed_outputs(mask, actions, team.mask_layout)
    return allowed


def action_batch(actions: Actions, outputs: np.ndarray, space: spaces.Space[Any]) -> Any:
    """The actions that a vector's `step` takes, from the [env, branch] outputs that were picked.

    Args:
        space: The action space of one environment.
    """
    count = len(outputs)
    if outputs.dtype == object:  # A rule's actions may lie between the outputs.
        each = [actions(row) for row in outputs.tolist()]
        empty: Any = create_empty_array(space, count)
        return concatenate(space, each, empty)
    if actions.choices:
        return outputs[:, 0] + actions.space["start"]
    if not actions.is_factored:
        outputs = actions.starts + np.stack(np.unravel_index(outputs[:, 0], actions.parts), 1)
    values = actions.values[outputs]
    arrays = (
        values[:, span].astype(leaf.dtype, order="C").reshape(count, *leaf.shape)
        for leaf, span in zip(actions.leaves, actions.spans, strict=True)
    )
    return nested(actions.space, arrays)
