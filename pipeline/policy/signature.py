"""The named arrays that a shipped policy takes and gives, as ONNX or as an MLflow model.

They are read from a policy file's description, without torch, which the MLflow sender never loads.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from qsweep.envs.action_masks import LAYOUTS, mask_size
from qsweep.envs.actions import Actions
from qsweep.envs.spaces import Space, leaves, nested

OBSERVATIONS, MEMORY, Q_VALUES, ACTIONS, NEXT_MEMORY = _OWN_NAMES = (
    *("observations", "memory"),
    *("q_values", "actions", "next_memory"),
)


class Array(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    """That of one row. The array has a batch axis before it."""
    meaning: str

    def __str__(self) -> str:
        shape = ", ".join(map(str, ["batch", *self.shape]))
        return f"{self.name}: {self.dtype} [{shape}], {self.meaning}"


@dataclass(frozen=True)
class Signature:
    space: Space
    observations: tuple[Array, ...]
    """One for each space inside any Dicts and Tuples, in the order of `leaves`."""
    mask: Array | None
    """It is one of `observations`, if they hold the mask."""
    mask_name: str
    """What the environment calls its mask."""
    mask_layout: str | None
    memory: Array | None
    q_values: Array
    actions: tuple[Array, ...]
    """Like `observations`, one for each space inside any Dicts and Tuples."""

    @classmethod
    def of(cls, description: Mapping[str, Any], team: str) -> Self:
        about, model = description["teams"][team], description["model"]
        task, space, choices = about["task"], about["encoder"]["space"], Actions(**about["actions"])
        observations = _named_apart([_array(space, *leaf) for leaf in leaves(space)])
        name, mask, layout, memory = about["mask_name"], None, None, None
        if task["masked"]:
            layout = about["mask_layout"]
            size = mask_size(choices, layout)
            held = [one for one in observations if (one.name, math.prod(one.shape)) == (name, size)]
            apart = Array(name, about["mask_dtype"], (size,), LAYOUTS[layout])
            mask = held[0] if held else _named_apart([*observations, apart])[-1]
        if model["recurrent"] != "none":
            meaning = "zeros at an episode's start, and then what the last step gave"
            memory = Array(MEMORY, "float32", (model["recurrent_width"],), meaning)
        meaning = f"the value of each action{' of each part in turn' * choices.is_factored}"
        q_values = Array(Q_VALUES, "float32", (task["actions"],), meaning)
        meaning = "the best allowed one, for env.step"
        actions = _named_apart(
            Array(".".join([ACTIONS, *leaf.path]), leaf.dtype, leaf.shape, meaning)
            for leaf in choices.leaves
        )
        return cls(space, observations, mask, name, layout, memory, q_values, actions)

    @property
    def inputs(self) -> list[Array]:
        return list(dict.fromkeys(filter(None, [*self.observations, self.mask, self.memory])))

    def observation(self, arrays: Mapping[str, np.ndarray], row: int) -> Any:
        """One row of the inputs, as the environment gave it."""
        values = (arrays[array.name][row] for array in self.observations)
        return nested(self.space, values)


def _named_apart(arrays: Iterable[Array]) -> tuple[Array, ...]:
    """A name that is taken gets a `_`, since the key `a.b` is named as the nested key `b` is."""
    by_name: dict[str, Array] = {}
    for array in arrays:
        name = array.name
        while name in by_name:
            name += "_"
        by_name[name] = array._replace(name=name)
    return tuple(by_name.values())


def _array(whole: Space, path: tuple[str, ...], leaf: Space) -> Array:
    name = ".".join(path)
    if whole["kind"] != "Dict" or name in ("", *_OWN_NAMES) or name.startswith(f"{ACTIONS}."):
        name = ".".join([OBSERVATIONS, *path])
    meaning = f"a {leaf['kind']}, as the environment gives it"
    if "n" in leaf:
        return Array(name, "int64", np.shape(leaf["n"]), meaning)
    return Array(name, leaf.get("dtype", "int8"), tuple(leaf["shape"]), meaning)
