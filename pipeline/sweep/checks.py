"""What is refused, or said, before a sweep trains anything."""

import logging
from itertools import islice

from qsweep.errors import UserError
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.sweep_schema import DEFAULT_SPACE
from qsweep.pipeline.config.variants import naming
from qsweep.pipeline.runs.runner import check_before_training
from qsweep.pipeline.sweep.points import Points, describe, trial_config
from qsweep.pipeline.sweep.search import is_race, race_length, why_no_race
from qsweep.pipeline.sweep.study import propose
from qsweep.pipeline.sweep.tasks import place_of
from qsweep.pipeline.sweep.trainings import Trainings
from qsweep.pipeline.training.cautions import warn_about_environment
from qsweep.pipeline.training.evaluation import random_score
from qsweep.pipeline.training.task import make_task

POINTS_TO_CHECK = 32

logger = logging.getLogger("qsweep")


def check_sweep(config: Config, trainings: Trainings) -> None:
    search, points = config.sweep, Points(config)
    for name, task in trainings.tasks.items():
        with naming(place_of(name)):
            _check_task(trial_config(task, points.start()))
    if is_race(config) and race_length(config) < 2:
        raise UserError(
            f"sweep.budget must allow two trainings on each of {len(search.tasks)} tasks."
        )
    for key in () if search.space == DEFAULT_SPACE else points.idle_keys():
        logger.warning("%s has no effect with these params, so it is not searched.", key)
    if search.strategy == "race" and (reason := why_no_race(config)):
        logger.info("This sweep runs as sweep.strategy: fixed, since %s.", reason)
    if is_race(config) and search.sampler != "tpe":
        logger.warning("A race draws its own points. For sweep.sampler, set sweep.strategy: fixed.")
    if search.strategy == "fixed" and search.budget:
        logger.warning("sweep.budget has no effect unless sweep.strategy is race.")
    _check_space(config, trainings)


def _check_task(config: Config) -> None:
    for seeds in (config.sweep.seeds, config.sweep.test_seeds):
        check_before_training(make_task(trial_config(config, {}, seeds)))
    figures = random_score(make_task(with_values(config, {"env.baseline_episodes": 1})))
    if config.tuned_figure not in figures:
        raise UserError(
            f"sweep.metric: {config.env.id} has no figure {config.tuned_figure!r}. "
            f"It has: {', '.join(figures)}."
        )
    if config.tunes_area and not config.train.eval_every_steps:
        raise UserError(
            f"sweep.metric: {config.sweep.metric} is the area under the evaluations' curve, so "
            "train.eval_every_steps must be above 0."
        )
    warn_about_environment(make_task(config))


def _check_space(config: Config, trainings: Trainings) -> None:
    """Refuse a space in which nothing can be trained, as happens with a misspelt kwarg."""
    points, at_random = Points(config), config.sweep.model_copy(update={"sampler": "random"})
    _, *samples = propose(points, at_random, [], range(POINTS_TO_CHECK + 1))
    samples += islice(points.grid(), POINTS_TO_CHECK) if points.is_finite else ()
    samples = [point for point in samples if point != points.start()]
    if samples and all(map(trainings.refusal, samples)):
        raise UserError(
            f"sweep.space: no point that was tried can be trained. With {describe(samples[0])}: "
            f"{trainings.refusal(samples[0])}"
        )
