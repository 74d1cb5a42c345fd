"""The errors and warnings that come before a sweep trains anything."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from qsweep.errors import QsweepError, UserError
from qsweep.models.section import TASK_FEATURES
from qsweep.pipeline.config.keys import flatten, has_effect, training_params, traits_of
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import naming
from qsweep.pipeline.config.write import inline
from qsweep.pipeline.evaluation.baselines import check_scoring
from qsweep.pipeline.evaluation.forecast import announce_steps
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.points import (
    Point,
    Points,
    as_tested,
    cases_under,
    describe,
    keys_of_the_environment,
    place_of,
    task_configs,
    trial_config,
)
from qsweep.pipeline.sweep.sampling import random_points
from qsweep.pipeline.sweep.strategy import why_no_race
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.task.env_warnings import warn_about_environment
from qsweep.pipeline.task.evaluation_plan import plan_evaluations

POINTS_TO_CHECK = 32

logger = logging.getLogger("qsweep")


def check_params(config: Config) -> None:
    """Refuse what the params alone show to be wrong."""
    search = config.sweep
    if shared := sorted(set(search.seeds) & set(search.test_seeds)):
        raise UserError(
            f"sweep.seeds and sweep.test_seeds share {shared}. The winner must be judged on seeds "
            "that it was not tuned on."
        )
    if config.train.continue_from is not None:
        raise UserError(
            "A sweep trains its own seeds from step 0: set train.continue_from to null."
        )
    Points(config).check(search.sampler)
    if search.learn_from and why_no_race(config):
        raise UserError("sweep.learn_from needs a race, and these params ask for a fixed sweep.")
    for name, task in task_configs(config).items():
        with naming(place_of(name)):
            check_cases(task, as_tested(config).sweep.condition)


def check_cases(config: Config, test_condition: str | None) -> None:
    """Refuse a test on cases that the search tunes on, which no fresh seed would make fresh."""
    tuned = cases_under(config, config.sweep.condition)
    shared = [case for case in cases_under(config, test_condition) if case in tuned]
    if shared:
        raise UserError(
            f"The sweep would tune and test on the same case of evaluate.reset_options_each, "
            f"{inline(shared[0])}. List other cases in one of evaluate.conditions, and name that "
            "in sweep.condition to tune on them, or in sweep.test_condition."
        )


def check_sweep(config: Config, trial_runner: TrialRunner) -> None:
    """Refuse a task or a space that cannot be trained, and say what is ignored."""
    search = config.sweep
    points = Points(config)
    points.check(search.sampler)
    for name, task in trial_runner.tasks.items():
        with naming(place_of(name)):
            _check_task(trial_config(task, points.start()), trial_runner.experiment)
    if search.sampler_kwargs and ":" not in (search.sampler or ""):
        raise UserError("sweep.sampler_kwargs has no effect unless sweep.sampler names a class.")
    if reason := why_no_race(config):
        logger.info("Every trial gets all seeds, as in sweep.strategy: fixed, since %s.", reason)
        for name in ("budget", "max_cost"):
            if getattr(search, name):
                logger.warning("sweep.%s has no effect on such a sweep. Set sweep.trials.", name)
    elif search.budget and search.budget < 2 * len(search.tasks):
        raise UserError(
            f"sweep.budget must allow two trainings on each of {len(search.tasks)} tasks."
        )
    if search.sampler == "grid" and points.grid_exceeds(search.fixed_trials):
        logger.warning("The grid has more points than sweep.trials. Raise it to try them all.")
    for number, guess in enumerate(points.guesses()):
        if reason := _params_error(trial_runner, guess):
            raise UserError(f"sweep.guesses.{number}: {reason}")
    _check_space(config, trial_runner)


def _check_task(config: Config, experiment: Experiment) -> None:
    for seeds in (config.sweep.seeds, config.sweep.test_seeds):
        experiment.check(trial_config(config, {}, seeds))
    task = experiment.task(config)
    announce_steps(task.with_values({"train.seeds": config.sweep.seeds[:1]}), "For each run, ")
    check_scoring(task)
    task.under(config.sweep.condition)
    task.under(config.sweep.test_condition)
    if (config.sweep.condition or config.sweep.test_condition) and config.tunes_area:
        raise UserError(
            f"sweep.metric: {config.sweep.metric} needs a learning curve, and a condition has only "
            "a final score. Leave sweep.condition out, or tune another metric."
        )
    metrics = random_score(task.with_values({"env.baseline_episodes": 1}))
    needed = {config.tuned_metric: "metric"} | dict.fromkeys(
        config.sweep.constraints, "constraints"
    )
    for metric, key in needed.items():
        if metric not in metrics:
            raise UserError(
                f"sweep.{key}: {config.env.id} has no metric {metric!r}. It has: "
                f"{', '.join(metrics)}. A value of its info becomes one with env.info_metrics."
            )
    if config.tunes_area and not plan_evaluations(task).period:
        raise UserError(
            f"sweep.metric: {config.sweep.metric} is the area under the evaluations' curve, so "
            "train.eval_every_steps and train.total_steps must be above 0. With auto, a third of "
            "the steps must have room for an episode."
        )
    warn_about_environment(task)


def _check_space(config: Config, trial_runner: TrialRunner) -> None:
    """Refuse a space in which nothing can be trained, as happens with a misspelt kwarg."""
    points = Points(config)
    samples = random_points(points, POINTS_TO_CHECK, config.sweep.sampler_seed)
    if points.is_finite:
        samples += islice(points.grid(), POINTS_TO_CHECK)
    samples = [point for point in samples if point != points.start()]
    if samples and all(_params_error(trial_runner, point) for point in samples):
        raise UserError(
            f"sweep.space: no point that was tried can be trained. With {describe(samples[0])}: "
            f"{trial_runner.refusal(samples[0])}"
        )
    if config.tunes_area and any(_is_rescored(trial_runner, point) for point in samples):
        raise UserError(
            f"sweep.metric: {config.sweep.metric} needs a learning curve, and a trial that changes "
            f"{', '.join(keys_of_the_environment(config))} has its curve in another environment. "
            "Tune another metric, or make that change in a wrapper that is train_only."
        )
    for key in points.searched():
        need = traits_of(key).needs
        if need and not _is_ever_read(key, samples, trial_runner):
            raise UserError(
                f"sweep.space: {key} has no effect here. "
                f"It is read only with {TASK_FEATURES[need]}."
            )


def _params_error(trial_runner: TrialRunner, point: Point) -> str:
    """Why the point's params are refused, or an empty string.

    A point on which the environment fails is not refused, but becomes a failed trial.
    """
    with suppress(QsweepError):
        return trial_runner.refusal(point)
    return ""


def _is_rescored(trial_runner: TrialRunner, point: Point) -> bool:
    """Whether the point is scored in another environment than the one it trains in."""
    with suppress(QsweepError):
        return bool(trial_runner.conditions(point))
    return False


def _is_ever_read(key: str, points: Sequence[Point], trial_runner: TrialRunner) -> bool:
    """Whether the key has an effect at any of these points, on any task."""
    for point in points:
        for task in trial_runner.tasks.values():
            with suppress(QsweepError):
                config = trial_config(task, point)
                features = trial_runner.experiment.task(config).features
                if has_effect(key, dict(flatten(training_params(config))), features):
                    return True
    return False
