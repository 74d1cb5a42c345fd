"""The search, a generation at a time, and the re-test of its winner."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from qsweep.errors import UserError
from qsweep.pipeline.analysis.statistics import Estimate, Verdict, judge
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.runs.pruning import Thresholds
from qsweep.pipeline.runs.runner import check_before_training
from qsweep.pipeline.sweep.points import Points, trial_config
from qsweep.pipeline.sweep.pruning import thresholds_from
from qsweep.pipeline.sweep.study import propose
from qsweep.pipeline.sweep.trials import SeedResult, Trial
from qsweep.pipeline.training.task import make_task

Train = Callable[[Mapping[int, Config], Thresholds], Mapping[int, list[SeedResult]]]

logger = logging.getLogger("qsweep")


def generations(config: Config, known: Sequence[Trial], train: Train) -> Iterator[list[Trial]]:
    """Yield each generation's trials, training only those that are not `known` from before."""
    search, points = config.sweep, Points(config)
    grid = list(islice(points.grid(), search.trials + 1)) if search.sampler == "grid" else []
    if len(grid) > search.trials:
        logger.warning("The grid has more points than sweep.trials. Raise it to try them all.")
    count = min(search.trials, len(grid) or search.trials)
    earlier: list[Trial] = []
    for first in range(0, count, search.generation_size):
        numbers = range(first, min(first + search.generation_size, count))
        generation = list(known[first : numbers.stop])
        if len(generation) < len(numbers):
            proposed = grid[first : numbers.stop] or propose(points, search, earlier, numbers)
            new = list(map(Trial, numbers, proposed))[len(generation) :]
            logger.info("Training trials %d to %d of %d.", new[0].number, new[-1].number, count)
            thresholds = thresholds_from(earlier) if search.prune else []
            generation += _tried(config, new, thresholds, train)
        earlier += generation
        yield generation


def _tried(
    config: Config, trials: Sequence[Trial], thresholds: Thresholds, train: Train
) -> list[Trial]:
    configs, refusals = {}, {}
    for trial in trials:
        try:
            own = trial_config(config, trial.point, config.sweep.seeds)
            check_before_training(make_task(own))
            configs[trial.number] = own
        except UserError as error:
            refusals[trial.number] = str(error)
    results = train(configs, thresholds)
    return [
        Trial(one.number, one.point, results.get(one.number, []), refusals.get(one.number, ""))
        for one in trials
    ]


@dataclass(frozen=True)
class Retest:
    """Two trials, each with the results of the test seeds."""

    start: Trial
    winner: Trial
    verdict: Verdict


def retest(config: Config, start: Trial, winner: Trial, train: Train) -> Retest:
    """On seeds that had no say in the choice: the best of many tuning scores is partly luck."""
    seeds = config.sweep.test_seeds
    configs = {trial.number: trial_config(config, trial.point, seeds) for trial in (start, winner)}
    results = train(configs, [])
    start, winner = (replace(trial, seeds=results[trial.number]) for trial in (start, winner))
    if winner.number == start.number:
        reason = "No trial beat the starting params on the tuning seeds."
        return Retest(start, winner, Verdict("cannot tell", Estimate(0.0, None, None), reason))
    return Retest(start, winner, judge(winner.scores, start.scores, config.sweep.sign > 0))
