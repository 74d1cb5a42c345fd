"""Making a reset's seed reach the random generators that an environment does not seed itself.

Some, such as `np.random`, are shared by every instance. So each instance keeps a state of its own
for each generator, which is put in place for as long as the instance is being called.
"""

import random
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from qsweep.envs.space_checks import parts_of
from qsweep.envs.wrappers import is_library_class, layers_of

Route = tuple[Any, ...]
"""The way to a generator: one of `ROOTS`, which of its items, and then attribute names."""
DEEPEST_ATTRIBUTE = 3
GENERATOR_KINDS = (np.random.Generator, np.random.RandomState, random.Random)


class _Entropy:
    """Stands in for the system's entropy, from which a generator without a seed gets one."""

    bits: np.random.PCG64 | None = None

    def draw(self, count: int) -> int:
        """A random integer of `count` bits."""
        assert self.bits
        words = self.bits.random_raw(-(-count // 64)).astype("<u8")
        return int.from_bytes(words.tobytes(), "little") % 2**count


ENTROPY = _Entropy()
SHARED_ROUTES: list[Route] = [
    ("module", "numpy.random"),
    ("module", "random"),
    ("module", "torch.random"),
    ("module", __name__, "ENTROPY"),
]
"""The generators that all code in a process shares."""


@contextmanager
def seeded_entropy() -> Iterator[None]:
    """Have `default_rng()`, `random.Random()` and their like take their seeds from `ENTROPY`.

    `secrets`, `uuid` and `os.urandom` stay as they are, for what must differ between processes.
    """
    numpy_bit_generator: Any = np.random.bit_generator
    python_random: Any = random.Random
    randbits = numpy_bit_generator.randbits
    seed = python_random.seed
    global_seed = random.seed

    def seed_from_entropy(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, ENTROPY.draw(128) if a is None and ENTROPY.bits else a, version)

    tempfile.mktemp()  # This makes the generator of temporary names, which must not repeat.
    numpy_bit_generator.randbits = lambda count: (
        ENTROPY.draw(count) if ENTROPY.bits else randbits(count)
    )
    python_random.seed = seed_from_entropy
    # `random.seed` is a method that was bound before this patch, so it is bound again.
    vars(random)["seed"] = vars(random)["random"].__self__.seed
    try:
        yield
    finally:
        numpy_bit_generator.randbits = randbits
        python_random.seed = seed
        random.seed = global_seed


def _spaces_of(env: Any) -> list[Any]:
    """The innermost action and observation spaces of every layer, or of every agent."""
    if isinstance(env, gymnasium.Env):
        whole = [
            space
            for layer in layers_of(env)
            for space in (layer.action_space, layer.observation_space)
        ]
    elif isinstance(env, VectorEnv):
        whole = [env.single_action_space, env.single_observation_space]
    else:
        kinds = (env.action_space, env.observation_space)
        whole = [space_of(agent) for agent in env.possible_agents for space_of in kinds]
    return [part for space in whole for _, part in parts_of(space)]


ROOTS: dict[str, Callable[[Any], Any]] = {
    "module": lambda env: sys.modules,
    "layer": layers_of,
    "space": _spaces_of,
}


def _follow(env: Any, route: Route) -> Any:
    """The object at the end of a route, or None if there is none."""
    try:
        target = ROOTS[route[0]](env)[route[1]]
        for name in route[2:]:
            target = getattr(target, name)
    except (LookupError, AttributeError):
        return None
    return target


class _Handle(NamedTuple):
    """The same three calls for every kind of generator."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def _handle(generator: Any) -> _Handle:
    if generator is ENTROPY:
        set_state = partial(setattr, ENTROPY, "bits")
        return _Handle(
            lambda: ENTROPY.bits, set_state, lambda seed: set_state(np.random.PCG64(seed))
        )
    if generator is np.random:
        # To exchange the object behind `np.random` is far quicker than to copy its state.
        set_state = generator.set_bit_generator
        return _Handle(
            generator.get_bit_generator, set_state, lambda seed: set_state(np.random.MT19937(seed))
        )
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        set_state = partial(setattr, bits, "state")
        return _Handle(
            lambda: bits.state, set_state, lambda seed: set_state(type(bits)(seed).state)
        )
    if isinstance(generator, np.random.RandomState):
        return _Handle(
            partial(generator.get_state, legacy=False), generator.set_state, generator.seed
        )
    if hasattr(generator, "getstate"):
        return _Handle(generator.getstate, generator.setstate, generator.seed)
    if torch_generator := getattr(generator, "default_generator", None):
        return _Handle(
            torch_generator.get_state, torch_generator.set_state, torch_generator.manual_seed
        )
    return _Handle(lambda: None, lambda state: None, lambda seed: None)


class IsolatedRandomness:
    """A context in which the generators at these routes hold one instance's own states."""

    def __init__(self, env: Any, routes: Sequence[Route]) -> None:
        self._env = env
        self._routes = routes
        self._handles: list[_Handle] = []
        self._own: list[Any] = []
        self._outer: list[Any] = []

    def _swap(self, states: Sequence[Any]) -> list[Any]:
        before = [handle.get_state() for handle in self._handles]
        for handle, state in zip(self._handles, states, strict=True):
            handle.set_state(state)
        return before

    def __enter__(self) -> None:
        self._outer = self._swap(self._own)

    def __exit__(self, *error: object) -> None:
        self._own = self._swap(self._outer)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Enter the context with new streams, other than those `reset` would make of this seed."""
        self._handles = [_handle(_follow(self._env, route)) for route in self._routes]
        self._own = [handle.get_state() for handle in self._handles]
        seeds = np.random.SeedSequence([seed, 1]).generate_state(len(self._routes)).tolist()
        with self:
            for handle, handle_seed in zip(self._handles, seeds, strict=True):
                handle.seed(handle_seed)
            yield

    def seed(self, seed: int) -> None:
        """Start new streams, for the next time that the context is entered."""
        with self.seeded(seed):
            pass

    def states(self) -> list[str]:
        """Where the instance's own streams are, in a form that can be compared."""
        return list(map(_comparable, self._own))


def shared_generators() -> IsolatedRandomness:
    """A context with streams of its own in all the generators that a process shares."""
    return IsolatedRandomness(None, SHARED_ROUTES)


def get_shared_state() -> dict[str, Any]:
    """The state of the shared generators, in arrays and JSON."""
    version, words, gaussian = random.getstate()
    return {
        "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
        "python": [version, np.array(words, np.uint32), gaussian],
        "torch": sys.modules["torch"].get_rng_state().numpy(),
        "entropy": ENTROPY.bits.state if ENTROPY.bits else None,
    }


def set_shared_state(state: Mapping[str, Any]) -> None:
    """Restore the shared generators from what `get_shared_state` gave."""
    np.random.set_state(state["numpy"])  # noqa: NPY002
    version, words, gaussian = state["python"]
    random.setstate((version, tuple(words.tolist()), gaussian))
    torch = sys.modules["torch"]
    torch.set_rng_state(torch.from_numpy(state["torch"]))
    if ENTROPY.bits and state["entropy"]:
        ENTROPY.bits.state = state["entropy"]


def find_generators(env: Any, play: Callable[[], object]) -> tuple[Route, ...]:
    """The generators that the environment holds, or that `play` draws from."""
    layers = layers_of(env)
    modules = dict.fromkeys(
        type(layer).__module__ for layer in layers if not is_library_class(type(layer))
    )
    space_routes = [("space", index, "np_random") for index in range(len(_spaces_of(env)))]
    # A space makes its generator at this first look, which must not pass for a draw of the play.
    before = {route: _state_at(env, route) for route in [*space_routes, *SHARED_ROUTES]}
    play()
    watched = [*SHARED_ROUTES, *space_routes]
    routes = [route for route in watched if before[route] != _state_at(env, route)]
    for name in modules:
        routes += _held_by(sys.modules.get(name), ("module", name), depth=1)
    for index, layer in enumerate(layers):
        routes += _held_by(layer, ("layer", index), DEEPEST_ATTRIBUTE)
    is_own_vector = isinstance(env, VectorEnv) and not is_library_class(type(layers[-1]))
    if isinstance(env, gymnasium.Env) or is_own_vector:
        env.reset(seed=1)
        if env.unwrapped.np_random_seed != 1:
            routes.append(("layer", len(layers) - 1, "np_random"))
    return tuple(routes)


def unseeded_generators(env: gymnasium.Env[Any, Any], play: Callable[[], object]) -> list[Route]:
    """The generators that `play` draws from, and that the seed of a reset does not fix."""
    routes = find_generators(env, play)

    def states_at_start() -> list[str]:
        env.reset(seed=0)
        return [_state_at(env, route) for route in routes]

    before = states_at_start()
    play()
    states = zip(routes, before, states_at_start(), strict=True)
    return [route for route, first, again in states if first != again]


def _state_at(env: Any, route: Route) -> str:
    return _comparable(_handle(_follow(env, route)).get_state())


def _comparable(state: Any) -> str:
    with np.printoptions(threshold=sys.maxsize):
        return repr(state.tolist() if hasattr(state, "tolist") else getattr(state, "state", state))


def _held_by(owner: Any, route: Route, depth: int) -> Iterator[Route]:
    """The routes to generators among an object's attributes, down to `depth` levels."""
    attributes = {**vars(type(owner)), **getattr(owner, "__dict__", {})}
    for name, value in attributes.items():
        if isinstance(value, GENERATOR_KINDS):
            if name != "_np_random" and not isinstance(value, random.SystemRandom):
                yield (*route, name)
        elif depth > 1 and _is_part(value):
            yield from _held_by(value, (*route, name), depth - 1)


def _is_part(value: Any) -> bool:
    """Whether a value is an object such as a game or a simulator, which may hold a generator."""
    is_other_kind = callable(value) or isinstance(value, ModuleType | gymnasium.Env)
    return hasattr(value, "__dict__") and not is_other_kind
