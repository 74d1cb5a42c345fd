"""Digests of the state that a user's environments keep, in their instances and their modules."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from types import ModuleType
from typing import NamedTuple

import numpy as np

from qsweep.envs.adapters.sequential import SequentialVectorEnv
from qsweep.envs.random_play import trace
from qsweep.envs.registry import EnvFactory
from qsweep.envs.vector import VectorEnv
from qsweep.errors import QsweepError
from qsweep.pipeline.task.probing import names_of
from qsweep.pipeline.user_code.modules import LIBRARIES, loaded_users_modules, package_of
from qsweep.pipeline.user_code.pickling import MAX_BYTES, state_digest

SLOW_CONSTRUCTOR_SECONDS = 0.005
"""The time of a constructor below which using its instances again is not even considered."""
USUAL_VECTOR = 10
"""The number of instances that share the cost of checking their modules."""


def modules_behind(env: EnvFactory, names: Iterable[str] = ()) -> dict[str, ModuleType]:
    """The user's modules, and those of the installed packages of this environment.

    Args:
        names: The import paths of other code, whose packages count too.
    """
    paths = [name.partition(":")[0] for name in (*names_of(env), *names) if ":" in name]
    packages = set(map(package_of, [*paths, *env.probe.layer_modules])) - LIBRARIES
    loaded = list(sys.modules.items())
    named = {name: module for name, module in loaded if package_of(name) in packages}
    return dict(sorted((named | loaded_users_modules()).items()))


def settled_digest(values: Sequence[object], modules: Mapping[str, ModuleType]) -> str | None:
    """A `state_digest` that later ones can be compared with.

    Python adds an attribute to a class when it first pickles an instance, so a first digest may
    differ from all later ones.
    """
    return state_digest(values, modules) and state_digest(values, modules)


def digest_of_modules(env: EnvFactory, names: Iterable[str] = ()) -> str | None:
    """A digest of the variables of the `modules_behind`, or None if some cannot be seen."""
    modules = modules_behind(env, names)
    return state_digest(modules.values(), modules)


def digest_after_reset(env: EnvFactory, envs: VectorEnv, count: int) -> str | None:
    """Start one fixed episode in all `count` instances, and give a digest of all that they hold.

    Two equal digests show that whatever was played between them has left no trace. The digest is
    None if some state cannot be seen.
    """
    if not isinstance(envs, SequentialVectorEnv):
        return None
    try:
        envs.reset(np.arange(count), np.zeros(count, np.int64))
    except QsweepError:
        return None
    return state_digest(envs.hidden_state(), modules_behind(env), count * MAX_BYTES)


def first_digests(
    env: EnvFactory, envs: VectorEnv, count: int, names: Iterable[str] = ()
) -> tuple[str, str] | None:
    """The `digest_of_modules` and the `digest_after_reset`, for later ones to be compared with.

    There are none if the instances differ, as they do if each keeps something of its first seed.
    """
    if not (isinstance(envs, SequentialVectorEnv) and _begin_apart(envs, count)):
        return None
    # Each is taken twice, for the reason that `settled_digest` gives.
    if not (digest_after_reset(env, envs, count) and digest_of_modules(env, names)):
        return None
    behind = modules_behind(env)
    if len({state_digest([instance], behind) for instance in envs.hidden_state()[0]}) > 1:
        return None
    modules = digest_of_modules(env, names)
    instances = digest_after_reset(env, envs, count)
    return (modules, instances) if modules and instances else None


def _begin_apart(envs: VectorEnv, count: int) -> bool:
    """Reset each instance with a seed of its own, which is not 0, and say whether that worked."""
    try:
        envs.reset(np.arange(count), 1 + np.arange(count))
    except QsweepError:
        return False
    return True


class Replays(NamedTuple):
    """What playing the same random steps twice in one instance has shown."""

    first: str
    again: str
    is_reusable: bool = False
    """Whether its episodes leave no trace, and checking for one is quicker than a new instance.

    So it depends on a clock. No result does, since a checked instance is as good as a new one.
    """
    seconds_lost: float = 0
    """The time of a slow constructor, if its instances may keep something of their episodes."""


def play_twice(may_reuse: bool, env: EnvFactory) -> Replays:
    """Play the same random steps twice in a new instance, and then compare it with another."""
    with closing(env.make_vector(1)) as used:
        replays = Replays(trace(used), trace(used))
        if not may_reuse or replays.first != replays.again:
            return replays
        # The first instance may have had to import or load something.
        making, _ = _timed(lambda: env.make_vector(1).close())
        if making < SLOW_CONSTRUCTOR_SECONDS:
            return replays
        digests = first_digests(env, used, 1)
    if digests is not None:
        with closing(env.make_vector(1)) as new:
            _begin_apart(new, 1)
            for_instance, instance = _timed(lambda: digest_after_reset(env, new, 1))
        for_modules, modules = _timed(lambda: digest_of_modules(env))
        if digests == (modules, instance):
            return replays._replace(is_reusable=for_instance + for_modules / USUAL_VECTOR < making)
    return replays._replace(seconds_lost=making)


def _timed(function: Callable[[], object]) -> tuple[float, object]:
    """The seconds that a call takes, and its result."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result
