"""The fixed strategy: trials are proposed a generation at a time, and each gets every seed."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.points import Points
from qsweep.pipeline.sweep.pruning import thresholds_from
from qsweep.pipeline.sweep.study import propose
from qsweep.pipeline.sweep.trainings import Trainings
from qsweep.pipeline.sweep.trials import Trial

logger = logging.getLogger("qsweep")


def trial_count(config: Config) -> int:
    """`sweep.trials`, unless the space has fewer points."""
    points, most = Points(config), config.sweep.trials
    return sum(1 for _ in islice(points.grid(), most)) if points.is_finite else most


def generations(config: Config, trainings: Trainings) -> Iterator[list[Trial]]:
    """Yield each generation's trials. A later call proposes them again, from stored runs."""
    search, points, count = config.sweep, Points(config), trial_count(config)
    if count < search.trials:
        logger.info("The space is used up after %d trials, as no point is trained twice.", count)
    grid = list(islice(points.grid(), count + 1)) if search.sampler == "grid" else []
    if len(grid) > search.trials:
        logger.warning("The grid has more points than sweep.trials. Raise it to try them all.")
    earlier: list[Trial] = []
    for first in range(0, count, search.generation_size):
        if earlier and trainings.is_out_of_time:
            return
        numbers = range(first, min(first + search.generation_size, count))
        scaled = list(map(trainings.scales(earlier), earlier))
        proposed = grid[first : numbers.stop] or propose(points, search, scaled, numbers)
        logger.info("Trials %d to %d of %d.", numbers[0], numbers[-1], count)
        new = [
            replace(one, refusal=trainings.refusal(one.point))
            for one in map(Trial, numbers, proposed)
        ]
        thresholds = thresholds_from(earlier) if search.prune and not search.tasks else []
        results = trainings.train({t.number: t.point for t in new if not t.refusal}, thresholds)
        generation = [replace(trial, seeds=results.get(trial.number, [])) for trial in new]
        earlier += generation
        yield generation
