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
from qsweep.models.batches import TaskSpec
from qsweep.models.history import memory_dtype, memory_size

OBSERVATIONS = "observations"
MEMORY = "memory"
Q_VALUES = "q_values"
ACTIONS = "actions"
NEXT_MEMORY = "next_memory"
ANY_LENGTH = -1
"""The size of an axis whose length may differ from call to call."""
_OWN_NAMES = (OBSERVATIONS, MEMORY, Q_VALUES, ACTIONS, NEXT_MEMORY)


class Array(NamedTuple):
    """The description of one input or output of a policy."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    """The shape of one row. The array has a batch axis before it."""
    meaning: str

    def __str__(self) -> str:
        sizes = ["length" if size == ANY_LENGTH else str(size) for size in self.shape]
        shape = ", ".join(["batch", *sizes])
        return f"{self.name}: {self.dtype} [{shape}], {self.meaning}"


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs of one team's policy."""

    space: Space
    observations: tuple[Array, ...]
    """An array for each space inside any Dicts and Tuples, in the order of `leaves`."""
    mask: Array | None
    """The action mask, if the policy takes one. It is one of `observations` if they hold it."""
    mask_name: str
    """What the environment calls its mask."""
    mask_layout: str | None
    memory: Array | None
    q_values: Array
    actions: tuple[Array, ...]
    """An array for each space inside any Dicts and Tuples of the action space."""

    @classmethod
    def of(cls, description: Mapping[str, Any], team: str) -> Self:
        """The signature of a team's policy, from the description in a policy file."""
        team_description = description["teams"][team]
        model = description["model"]
        task = team_description["task"]
        space = team_description["encoder"]["space"]
        choices = Actions(**team_description["actions"])
        observations = _named_apart([_array(space, path, leaf) for path, leaf in leaves(space)])

        mask_name = team_description["mask_name"]
        mask = None
        layout = None
        if task["masked"]:
            layout = team_description["mask_layout"]
            size = mask_size(choices, layout)
            separate_mask = Array(
                name=mask_name,
                dtype=team_description["mask_dtype"],
                shape=(size,),
                meaning=LAYOUTS[layout],
            )
            matches = [
                array
                for array in observations
                if array.name == mask_name and math.prod(array.shape) == size
            ]
            mask = matches[0] if matches else _named_apart([*observations, separate_mask])[-1]

        memory = None
        if model["recurrent"] != "none" or model["history"]:
            spec = TaskSpec.from_json(task)
            memory = Array(
                name=MEMORY,
                dtype=memory_dtype(spec) if model["history"] else "float32",
                shape=(memory_size(model["history"], spec) or model["recurrent_width"],),
                meaning="zeros at an episode's start, and then what the last step gave",
            )

        meaning = "the value of each action"
        if choices.is_factored:
            meaning += " of each part in turn"
        q_values = Array(name=Q_VALUES, dtype="float32", shape=(task["actions"],), meaning=meaning)
        actions = _named_apart(
            Array(
                name=".".join([ACTIONS, *leaf.path]),
                dtype=leaf.dtype,
                shape=leaf.shape,
                meaning="the best allowed one, for env.step",
            )
            for leaf in choices.leaves
        )
        return cls(
            space=space,
            observations=observations,
            mask=mask,
            mask_name=mask_name,
            mask_layout=layout,
            memory=memory,
            q_values=q_values,
            actions=actions,
        )

    @property
    def inputs(self) -> list[Array]:
        """The arrays that the policy takes, each once: observations, then any mask and memory."""
        return list(dict.fromkeys(filter(None, [*self.observations, self.mask, self.memory])))

    def observation(self, arrays: Mapping[str, np.ndarray], row: int) -> Any:
        """One row of the inputs, as the environment gave it."""
        values = (arrays[array.name][row] for array in self.observations)
        return nested(self.space, values)


def _named_apart(arrays: Iterable[Array]) -> tuple[Array, ...]:
    """The arrays with unique names: a name that is taken gets a `_`.

    Names can clash because the key `a.b` is named as the nested key `b` is.
    """
    by_name: dict[str, Array] = {}
    for array in arrays:
        name = array.name
        while name in by_name:
            name += "_"
        by_name[name] = array._replace(name=name)
    return tuple(by_name.values())


def _array(whole: Space, path: tuple[str, ...], leaf: Space) -> Array:
    """The input for the leaf at `path` in the observation space `whole`."""
    name = ".".join(path)
    if whole["kind"] != "Dict" or name in ("", *_OWN_NAMES) or name.startswith(f"{ACTIONS}."):
        name = ".".join([OBSERVATIONS, *path])
    meaning = f"a {leaf['kind']}, as the environment gives it"
    if leaf["kind"] == "Text":
        meaning = "a text, as its UTF-8 bytes, which zeros may follow"
        return Array(name=name, dtype="uint8", shape=(ANY_LENGTH,), meaning=meaning)
    if leaf["kind"] == "Sequence":
        meaning += f", of at most {leaf['shape'][0]} items"
        shape = (ANY_LENGTH, *leaf["item"]["shape"])
        return Array(name=name, dtype=leaf["item"]["dtype"], shape=shape, meaning=meaning)
    if "n" in leaf:
        return Array(name=name, dtype="int64", shape=np.shape(leaf["n"]), meaning=meaning)
    return Array(
        name=name, dtype=leaf.get("dtype", "int8"), shape=tuple(leaf["shape"]), meaning=meaning
    )
