"""The search for the best point, by either strategy."""

import logging
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.sweep_schema import LARGEST_BUDGET, SMALLEST_BUDGET
from qsweep.pipeline.sweep.generations import generations, trial_count
from qsweep.pipeline.sweep.points import Points, describe
from qsweep.pipeline.sweep.race import Race
from qsweep.pipeline.sweep.study import candidates
from qsweep.pipeline.sweep.trainings import Trainings
from qsweep.pipeline.sweep.trials import Trial, ranked

Observer = Callable[[Sequence[Trial], list[Trial]], None]
"""Is given the trials that have changed, and all the trials so far."""

logger = logging.getLogger("qsweep")


class Search(NamedTuple):
    trials: list[Trial]
    winner: Trial
    is_cut_short: bool


def why_no_race(config: Config) -> str:
    """Why a sweep that asks to race runs as `fixed`, or nothing."""
    search, points = config.sweep, Points(config)
    trainings = search.trials * len(search.seeds)
    if search.budget is not None:
        return ""
    if search.sampler == "grid":
        return "a grid tries each of its points"
    if not SMALLEST_BUDGET <= trainings <= LARGEST_BUDGET:
        return f"a race takes {SMALLEST_BUDGET} to {LARGEST_BUDGET:,} trainings, not {trainings:,}"
    if race_length(config) < 2:
        return f"its {trainings:,} trainings are too few for {len(search.tasks)} tasks"
    if points.is_finite and not any(True for _ in islice(points.grid(), search.trials, None)):
        return "every point of the space can have every seed"
    return ""


def is_race(config: Config) -> bool:
    return config.sweep.strategy == "race" and not why_no_race(config)


def race_length(config: Config) -> int:
    """How many seeds a race hands out. Each is trained on every task."""
    search = config.sweep
    return (search.budget or search.trials * len(search.seeds)) // max(len(search.tasks), 1)


def search(config: Config, trainings: Trainings, observe: Observer) -> Search:
    """It keeps nothing of its own. A later call makes the same choices again, from stored runs."""
    trials, is_whole = (_race if is_race(config) else _fixed)(config, trainings, observe)
    trials = list(map(trainings.scales(trials), trials))
    winner = ranked(trials, config.sweep.sign)[0]
    if trials[1:] and all(trial.refusal for trial in trials[1:]):
        raise UserError(f"Every proposed trial was refused. Trial 1: {trials[1].refusal}")
    if winner.value is None:
        raise QsweepError(
            f"All {len(trials)} trials diverged or were refused, so there is no winner. "
            "Try a lower range for agent.learning_rate."
        )
    is_cut_short = trainings.is_out_of_time and not is_whole
    if is_cut_short:
        logger.info("sweep.max_minutes has ended the search. Run the same command to go on.")
    return Search(trials, winner, is_cut_short)


def _race(config: Config, trainings: Trainings, observe: Observer) -> tuple[list[Trial], bool]:
    race = Race(config, candidates(Points(config), config.sweep), trainings)
    length, done, trials = race_length(config), 0, {}
    for trial in race.run(length):
        trials[trial.number], done = trial, done + (not trial.refusal)
        _announce(trial, f"{done}/{length}  ")
        observe([trial], [trials[number] for number in sorted(trials)])
    return race.standings(), done == length


def _fixed(config: Config, trainings: Trainings, observe: Observer) -> tuple[list[Trial], bool]:
    trials: list[Trial] = []
    for generation in generations(config, trainings):
        trials += generation
        for trial in generation:
            _announce(trial)
        observe(generation, trials)
    return trials, len(trials) == trial_count(config)


def _announce(trial: Trial, prefix: str = "") -> None:
    if trial.state != "COMPLETE":
        outcome = trial.state.lower()
    elif tasks := trial.seeds[-1].tasks:
        outcome = ", ".join(f"{name} {format_score(one.score or 0)}" for name, one in tasks.items())
        outcome += f" on seed {trial.seeds[-1].seed}"
    else:
        count = len(trial.seeds)
        on_seeds = f" on {count} seed{'s' * (count > 1)}" if prefix else ""
        outcome = f"score {format_score(trial.value or 0)}{on_seeds}"
    note = f" ({trial.note})" if trial.note else ""
    say = logger.warning if trial.refusal else logger.info
    say("%sTrial %d: %s%s with %s", prefix, trial.number, outcome, note, describe(trial.point))
