"""A user's objective and exploration rule: checked, and seeded so that a run repeats."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qsweep.envs.adapters.randomness import SHARED, OwnRandomness, source_of
from qsweep.errors import QsweepError, UserError, in_users_code
from qsweep.from_env import resolved
from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.objectives import with_figures
from qsweep.models.task import Batch
from qsweep.pipeline.config.schema import TAKEN_FIGURE_NAMES


class OwnFunction:
    """The function that the params key `key` names, with its keyword arguments."""

    def __init__(
        self, key: str, name: str, kwargs: Mapping[str, Any], stream: np.random.Generator
    ) -> None:
        self._key, self._name, self._kwargs, self._stream = key, name, resolved(kwargs), stream
        self._function = resolve_function(key, name, kwargs)
        source = source_of(getattr(self._function, "__module__", ""))
        used = [one for one in ("numpy.random", "random") if re.search(SHARED[one], source)]
        self._generators = used and OwnRandomness(None, [("module", one) for one in used])
        self._fresh: Any = stream.bit_generator.state
        """Until the first call, the stream's first state, which a resumed run has left behind."""

    def _call(self, *arguments: Any) -> Any:
        # Seeding torch costs so little that it is done whether or not the function draws from it.
        torch.default_generator.manual_seed(seed := int(self._stream.random() * 2**53))
        with self._generators.seeded(seed) if self._generators else nullcontext():
            try:
                return self._function(*arguments, **self._kwargs)
            except (QsweepError, MemoryError):
                raise
            except Exception as error:
                raise UserError(
                    f"{self._key}: {self._name} failed: {in_users_code(error)}"
                ) from error

    def _refusal(self, flaw: str) -> UserError:
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
        return UserError(f"{self._key}: {self._name}{place} {flaw}.")


def resolve_function(key: str, name: str, kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:
        raise UserError(f"{key}: {name} could not be imported: {in_users_code(error)}") from error
    try:
        inspect.signature(function).bind(*[None] * (3 if key == "agent.objective" else 4), **kwargs)
    except TypeError as error:
        raise UserError(f"{key}: {name} cannot be called with {key}_kwargs: {error}.") from error
    return function


class OwnObjective(OwnFunction):
    def __call__(
        self, online: DQN, target: DQN, batch: Batch[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        is_first_call = self._stream.bit_generator.state == self._fresh if self._fresh else False
        result = self._call(online, target, batch)
        if isinstance(result, tuple) and not (len(result) == 2 and isinstance(result[1], dict)):
            raise self._refusal("must return a loss, or a loss and a dict of figures")
        loss, figures = with_figures(result)
        rows = len(batch.action) // online.rows_a_loss
        if not isinstance(loss, Tensor) or loss.shape != (rows,):
            found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise self._refusal(f"must return a tensor of one loss a row, [{rows}], not {found}")
        if not loss.requires_grad:
            raise self._refusal("returns a loss with no gradient: it must depend on `online`")
        self._fresh = None
        if is_first_call:
            self._check_first(loss, figures)
        return loss if loss.dtype == torch.float32 else loss.float(), figures

    def _check_first(self, loss: Tensor, figures: Mapping[str, Any]) -> None:
        # At any later call, a loss that is not finite means that the run has diverged.
        if not loss.isfinite().all():
            raise self._refusal("returns NaN or infinity at its first call")
        for name, value in figures.items():
            if not re.fullmatch(r"\w+", str(name)) or re.fullmatch(TAKEN_FIGURE_NAMES, name):
                raise self._refusal(f"needs another name for its figure {name!r}")
            if not isinstance(value, Tensor | int | float | np.number):
                raise self._refusal(f"must give a tensor or a number as its figure {name!r}")
        if getattr(figures.get("td_error", loss), "shape", None) != loss.shape:
            raise self._refusal("must give one td_error for each row")


class OwnExploration(OwnFunction):
    def __call__(
        self,
        q_values: np.ndarray,
        mask: np.ndarray | None,
        epsilon: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        allowed = np.ones(q_values.shape, bool) if mask is None else mask
        if not np.isfinite(q_values).all():
            return allowed.argmax(1)  # The run has diverged, which is no fault of this function.
        actions = np.asarray(self._call(q_values.copy(), allowed.copy(), epsilon.copy(), rng))
        rows, count = q_values.shape
        if actions.shape != (rows,) or actions.dtype.kind not in "iu":
            found = f"{actions.dtype} {list(actions.shape)}"
            raise self._refusal(f"must return one whole number a row, [{rows}], not {found}")
        if actions.min() < 0 or actions.max() >= count or not allowed[range(rows), actions].all():
            raise self._refusal(f"chose an action that is masked, or not from 0 to {count - 1}")
        return actions.astype(np.int64)


def own_functions(agent: AgentConfig) -> dict[str, tuple[Any, str, Mapping[str, Any]]]:
    """For each that the params name: the class that calls it, its import path and its kwargs."""
    named = {
        "objective": (OwnObjective, agent.objective, agent.objective_kwargs),
        "exploration": (OwnExploration, agent.exploration, agent.exploration_kwargs),
    }
    return {kind: (make, name, kwargs) for kind, (make, name, kwargs) in named.items() if name}
