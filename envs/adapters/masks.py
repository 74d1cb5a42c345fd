"""Finding an environment's action mask, in whichever of the usual places it is."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from qsweep.envs.action_masks import (
    GYMNASIUM,
    JOINT,
    PARTS,
    allowed_outputs,
    joined,
    layout_of,
    readings,
)
from qsweep.envs.actions import Actions
from qsweep.errors import UserError

NAMES = ("action_mask", "action_masks")
"""Keys of `info` or of an observation, and methods or attributes of a Gymnasium environment."""
DOUBTFUL_NAME = "mask"
"""A name that counts only as a key, and only if it holds a flag for each action."""
UNREAD_NAMES = ("avail_actions", "available_actions", "legal_actions", "legal_moves")
"""Names that are not read, as some environments put flags there and others numbers of actions."""


def read_mask(name: str, env: Any, observation: Any, info: Any) -> Any:
    """The mask of this name in the info, the observation or the environment, or else None."""
    for holder in (info, observation):
        if isinstance(holder, Mapping) and name in holder:
            return holder[name]
    if name not in NAMES or not (isinstance(env, gymnasium.Env) and env.has_wrapper_attr(name)):
        return None
    attribute = env.get_wrapper_attr(name)
    if not callable(attribute):
        return attribute
    try:
        return attribute()
    except TypeError:
        # A method such as Taxi's `action_mask(state)` is the environment's own helper.
        if inspect.signature(attribute).parameters:
            return None
        raise


def find_mask(env: Any, observation: Any, info: Any, actions: Actions) -> str | None:
    """The name under which `read_mask` finds a mask."""
    for name in NAMES:
        if (mask := read_mask(name, env, observation, info)) is not None:
            if not _holds_flags(mask, actions, layout_of(mask, actions)):
                raise UserError(
                    f"The environment's {name} is {str(mask)[:80]}. It must have a 1 or a 0 for "
                    f"each of the {actions.outputs} actions, with 1 for those that are allowed."
                )
            return name
    mask = read_mask(DOUBTFUL_NAME, env, observation, info)
    layouts = [] if mask is None else readings(mask, actions)
    usual = [PARTS] if actions.is_factored else [JOINT, PARTS]
    if any(_holds_flags(mask, actions, layout) for layout in layouts if layout in usual):
        return DOUBTFUL_NAME
    return None


def _holds_flags(mask: Any, actions: Actions, layout: str) -> bool:
    values = (0, 1, 2) if layout == GYMNASIUM else (0, 1)
    return bool(np.isin(joined(mask, actions.space), values).all())


def first_allowed(actions: Actions, name: str | None, env: Any, observation: Any, info: Any) -> Any:
    """The first action that the mask of this `name` allows, as `env.step` takes it."""
    mask = read_mask(name, env, observation, info) if name else None
    scores = np.ravel(allowed_outputs(mask, actions)) * np.ones(actions.outputs)
    return actions(actions.first_best(scores).tolist())


def mask_warnings(name: str | None, env: Any, observation: Any, info: Any) -> list[str]:
    """Warnings about an entry that is obeyed but may be no mask, or that may be one but is not.

    Args:
        name: What `find_mask` returned.
    """
    if name == DOUBTFUL_NAME:
        return [
            f"has an entry {name!r} with a flag for each action, which is obeyed as the action "
            "mask. If it is something else, set agent.use_action_mask: false."
        ]
    keys = [key for holder in (info, observation) if isinstance(holder, Mapping) for key in holder]
    unread = [
        other for other in (*NAMES, *UNREAD_NAMES) if other in keys or hasattr(env.unwrapped, other)
    ]
    if name or not unread:
        return []
    return [
        f"has {unread[0]}, which is not obeyed. To forbid actions, return a flag for each action "
        "as info['action_mask']."
    ]
