"""The `environment-setup` stage: build and check the environment, and record what it is."""

import logging
import re
import warnings
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import check_env

from qsweep.envs.registry import PREDATOR_PREY
from qsweep.pipeline.artifacts import Folder, Outputs
from qsweep.pipeline.config.keys import params_of
from qsweep.pipeline.config.schema import EVALUATE, RENDER, TRAIN, Config
from qsweep.pipeline.files import write_json
from qsweep.pipeline.runs.fingerprint import fingerprint
from qsweep.pipeline.runs.memory import check_scoring_fits
from qsweep.pipeline.runs.source_code import stage_code
from qsweep.pipeline.runs.versions import environment_packages, installed_version, library_versions
from qsweep.pipeline.training.cautions import warn_about_environment
from qsweep.pipeline.training.evaluation import random_score
from qsweep.pipeline.training.task import Task, make_task

FORMAT_VERSION = 1
STAGE_LIBRARIES = {TRAIN: (), EVALUATE: ("matplotlib",), RENDER: ("pillow", "imageio-ffmpeg")}
HARMLESS_FINDINGS = ("infinity", "not having a spec", "different from the unwrapped")
ABOUT_SEEDS = ("deterministic", "seed", "random number generator")

logger = logging.getLogger("qsweep")


def environment_setup(config: Config, out: Folder = "outputs") -> None:
    task, outputs = make_task(config), Outputs(out)
    with outputs.claim(outputs.environment):
        check_scoring_fits(task)
        warn_about_environment(task)
        for finding in _checker_findings(task):
            logger.warning("Gymnasium's checker says of %s: %s", config.env.id, finding)
        record, code = _describe(task), fingerprint(config, config.train.seeds)
        own_code = {stage: _code_of(stage) for stage in STAGE_LIBRARIES}
        with outputs.renewing(outputs.environment_record) as staged:
            write_json(staged.environment_record, record)
            # The dvc.yaml of a project from qsweep 0.1.0 makes every stage depend on this file.
            write_json(staged.fingerprint, code | {"stages": own_code})
        for stage, own in own_code.items():
            inputs = {"params": params_of(config, stage), **code, "stage": own}
            write_json(outputs.stage_inputs / f"{stage}.json", inputs)
    score = record["random_policy"]["return"]
    logger.info("%s is ready. A random policy's return is %.4g.", config.env.id, score)


def _code_of(stage: str) -> dict[str, str]:
    libraries = {name: installed_version(name) for name in STAGE_LIBRARIES[stage]}
    return {"code": stage_code(stage), **libraries}


def _checker_findings(task: Task) -> list[str]:
    if task.config.env.id == PREDATOR_PREY or task.spec.notes:
        return []  # These are qsweep's own, which its tests check.
    with closing(task.env.make_single()) as environment:
        if not isinstance(environment, gymnasium.Env):
            return []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            failures = []
            try:
                check_env(environment.unwrapped, skip_render_check=True, skip_close_check=True)
            except Exception as error:
                failures.append(str(error) or repr(error))
    findings = [re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message)) for warning in caught]
    # qsweep seeds the generators that the checker misses, and has its own test of repeating.
    harmless = HARMLESS_FINDINGS + (ABOUT_SEEDS if task.spec.generators else ())
    found = dict.fromkeys(findings + failures)
    return [text for text in found if not any(word in text for word in harmless)]


def _describe(task: Task) -> dict[str, Any]:
    spec = task.spec
    return {
        "format_version": FORMAT_VERSION,
        "id": task.config.env.id,
        "teams": {
            team: {
                "agents": about.agents,
                "played_by": task.players[team],
                "observation_space": about.encoder.description["space"],
                "encoded_shape": about.encoder.shape,
                "actions": about.action_names,
                "action_mask": about.masked,
            }
            for team, about in spec.teams.items()
        },
        "step_limit": spec.step_limit,
        "step_cap": task.step_cap,
        "protocol": spec.notes,
        "random_policy": {
            "episodes": task.config.env.baseline_episodes,
            **random_score(task),
        },
        "versions": library_versions() | environment_packages(task.env),
    }
