"""A short spell of random play, which shows what a third-party environment does not declare."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Self

import numpy as np

from qsweep.envs.adapters.gymnasium_vector import BatchedVectorEnv
from qsweep.envs.adapters.randomness import Route, find_generators
from qsweep.envs.adapters.sequential import EnvErrors, SequentialVectorEnv
from qsweep.envs.random_play import random_steps
from qsweep.envs.vector import EnvSpec
from qsweep.errors import UserError

PROBE_STEPS = 300
SLOW_STEP_SECONDS = 0.001
SILENT_SECONDS = 2
"""The longest expected play that is not announced in the log."""
NO_SUCH_INFO = (
    "never gave info[{!r}] under random play, only {}. An episode that ends without it counts as 0."
)

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class RandomPlayProbe:
    """What a spell of random play showed. Its fields are JSON, and mostly those of `EnvSpec`."""

    steps: int
    teams: dict[str, dict[str, Any]]
    """The fields of each team's spec that are about its mask."""
    generators: tuple[Route, ...]
    info_keys: list[str]
    one_instance: bool
    seconds_per_step: float
    random_length: float | None

    @classmethod
    def play(
        cls,
        name: str,
        probe: Any,
        envs: SequentialVectorEnv | BatchedVectorEnv,
        count: int,
        make: Callable[[], Any],
    ) -> Self:
        """Take `count` random steps, which also checks the observations.

        Args:
            name: The environment's name, for messages.
            probe: The instance that is played.
            envs: A vector that holds only `probe`.
            make: Makes another instance, to see whether two can be open at once.
        """
        seconds: list[float] = []
        episode_ends: list[int] = []
        info_keys: set[str] = set()

        def take_steps() -> None:
            if not count:
                envs.reset(np.array([0]), np.array([0]))
            steps = random_steps(envs)
            for step in range(1, count + 1):
                started = time.perf_counter()
                result = next(steps).result
                if result.done[0]:
                    episode_ends.append(step)
                seconds.append(time.perf_counter() - started)
                info_keys.update(map(format, envs.info_keys()))
                if step == 5:
                    wait = min(seconds) * count
                    if wait > SILENT_SECONDS:
                        logger.info("Checking %s for %d steps, or %.0f s.", name, count, wait)

        with EnvErrors(name):
            generators = find_generators(probe, take_steps)
        teams = {
            team: {
                "masked": team_spec.masked or team in envs.late_masks,
                "mask_name": team_spec.mask_name,
                **envs.mask_forms.get(team, {}),
            }
            for team, team_spec in envs.spec.teams.items()
        }
        # The slowest step is left out, since a first one may load or compile something.
        seconds_per_step = fmean(sorted(seconds)[:-1] or [0])
        return cls(
            steps=count,
            teams=teams,
            generators=generators,
            info_keys=sorted(info_keys),
            one_instance=not _can_make(make),
            seconds_per_step=seconds_per_step,
            random_length=episode_ends[-1] / len(episode_ends) if episode_ends else None,
        )

    def added_to(self, spec: EnvSpec) -> EnvSpec:
        """A copy of the spec that includes what the play showed."""
        unseen = [key for key in spec.info_metrics if self.steps and key not in self.info_keys]
        warnings = [NO_SUCH_INFO.format(key, self.info_keys) for key in unseen]
        return replace(
            spec,
            teams={name: replace(team, **self.teams[name]) for name, team in spec.teams.items()},
            warnings=(*spec.warnings, *warnings),
            generators=self.generators,
            one_instance=self.one_instance or spec.one_instance,
            probe_steps=spec.probe_steps + self.steps,
            seconds_per_step=self.seconds_per_step,
            random_length=self.random_length,
        )


def _can_make(make: Callable[[], Any]) -> bool:
    try:
        make().close()
    except UserError:
        return False
    return True


@dataclass(frozen=True)
class Needs:
    """Which of the network's and the agent's optional parts random play has shown a need for."""

    history: bool
    novelty: bool
    rows: bool
    ordered_actions: bool


@dataclass(frozen=True)
class ProbeCache:
    """What random play has shown a command, by environment. Its workers need not play again."""

    played: dict[str, RandomPlayProbe] = field(default_factory=dict)
    episode_lengths: dict[str, int | None] = field(default_factory=dict)
    needs: dict[str, Needs] = field(default_factory=dict)
    shown_warnings: set[str] = field(default_factory=set)
    """The warnings of environments' constructors that the user has been shown."""

    def update(self, other: "ProbeCache") -> None:
        """Take over the entries of another cache."""
        self.played.update(other.played)
        self.episode_lengths.update(other.episode_lengths)
        self.needs.update(other.needs)
        self.shown_warnings.update(other.shown_warnings)
