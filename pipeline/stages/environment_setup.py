"""The `environment-setup` stage: build and check the environment, and record what it is."""

import logging
import warnings
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import check_env

from qsweep.envs.adapters.randomness import IsolatedRandomness
from qsweep.envs.construction import without_decoration
from qsweep.envs.registry import PREDATOR_PREY
from qsweep.files import write_json
from qsweep.pipeline.cache.identity import environment_packages
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.datasets.logged_episodes import files_of_logs
from qsweep.pipeline.evaluation.baselines import check_scoring
from qsweep.pipeline.evaluation.forecast import announce_steps
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.evaluation.step_counts import step_counter
from qsweep.pipeline.outputs.dvc_stages import warn_of_unlisted_logs
from qsweep.pipeline.outputs.paths import Folder, Outputs
from qsweep.pipeline.runs.ram import check_scoring_fits
from qsweep.pipeline.stages.stage_inputs import write_stage_inputs
from qsweep.pipeline.task.env_warnings import steps_to_warn, warn_about_environment
from qsweep.pipeline.task.isolated import play_isolated
from qsweep.pipeline.task.task import Task, make_task
from qsweep.pipeline.user_code.session import Session

FORMAT_VERSION = 1
HARMLESS_FINDINGS = (
    "infinity",
    "not having a spec",
    "different from the unwrapped",
    "symmetric and normalized",
)
"""The phrases that mark a finding of Gymnasium's checker as not worth a warning."""
ABOUT_SEEDS = ("deterministic", "seed", "random number generator")
"""The phrases that mark a finding as one about seeding."""

logger = logging.getLogger("qsweep")


def environment_setup(config: Config, out: Folder = "outputs") -> None:
    """Check the environment that the params name, and write `out/environment`."""
    with Session.open() as session:
        setup_stage(make_task(config, session), Outputs(out))


def setup_stage(task: Task, outputs: Outputs) -> None:
    """Do the work of `environment_setup`, within a command that may run other stages too."""
    config = task.config
    with outputs.claim(outputs.environment):
        check_scoring_fits(task)
        files_of_logs(config)  # This raises an error if a log is missing.
        warn_of_unlisted_logs(config)
        announce_steps(task)
        steps_taken = step_counter(task)
        check_scoring(task)
        warn_about_environment(task)
        findings, checked_steps = play_isolated(_run_checker, task)
        for finding in findings:
            logger.warning("Gymnasium's checker says of %s: %s", config.env.id, finding)
        record = _describe(task)
        record["env_steps"] = steps_taken() + steps_to_warn(task) + checked_steps
        with outputs.atomic_write(outputs.environment) as staged:
            write_json(staged.environment_record, record)
            write_stage_inputs(task, outputs)
    score = record["random_policy"]["return"]
    logger.info("%s is ready. A random policy's return is %.4g.", config.env.id, score)


def _run_checker(task: Task) -> tuple[list[str], int]:
    """What Gymnasium's checker finds, and how many steps it takes."""
    if task.config.env.id == PREDATOR_PREY or task.spec.notes:
        return [], 0  # These are qsweep's own, which its tests check.
    if task.config.env.reset_options:
        return [], 0  # The checker would reset it without them.
    if task.config.agent.use_action_mask and any(team.masked for team in task.spec.teams.values()):
        return [], 0  # The checker would take actions that the mask forbids.
    with closing(task.env.make_single()) as environment:
        if not isinstance(environment, gymnasium.Env):
            return [], 0
        inner: Any = environment.unwrapped
        step = inner.step
        actions: list[Any] = []

        def counted_step(action: Any) -> Any:
            actions.append(action)
            return step(action)

        inner.step = counted_step
        # How many steps the checker takes depends on luck, and the count must repeat.
        inner.action_space.seed(0)
        randomness = IsolatedRandomness(environment, task.env.spec.generators)
        with randomness.seeded(0), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            failures = []
            try:
                check_env(inner, skip_render_check=True, skip_close_check=True)
            except Exception as error:
                failures.append(str(error) or repr(error))
    findings = [without_decoration(warning.message) for warning in caught]
    return _worth_a_warning(findings + failures, task), len(actions)


def _worth_a_warning(findings: list[str], task: Task) -> list[str]:
    """The checker's findings without repeats, and without those that are harmless."""
    harmless = list(HARMLESS_FINDINGS)
    if task.env.spec.generators:
        # qsweep seeds the generators that the checker misses, and has its own test of repeating.
        harmless += ABOUT_SEEDS
    distinct = dict.fromkeys(findings)
    return [text for text in distinct if not any(phrase in text for phrase in harmless)]


def _describe(task: Task) -> dict[str, Any]:
    """The record of the environment: its teams, limits, random policy's score and versions."""
    spec = task.spec
    return {
        "format_version": FORMAT_VERSION,
        "id": task.config.env.id,
        "teams": {
            team: {
                "agents": team_spec.agents,
                "played_by": task.players[team],
                "observation_space": team_spec.encoder.description["space"],
                "encoded_shape": team_spec.encoder.shape,
                "action_space": team_spec.actions.space,
                "actions": team_spec.action_names,
                "action_branches": team_spec.actions.branches,
                "action_mask": team_spec.masked,
            }
            for team, team_spec in spec.teams.items()
        },
        "step_limit": spec.step_limit,
        "step_cap": task.step_cap,
        "protocol": spec.notes,
        "random_policy": {
            "episodes": task.config.env.baseline_episodes,
            **random_score(task),
        },
        "versions": {
            name.removeprefix("package "): version
            for name, version in environment_packages(task.env).items()
        },
    }
