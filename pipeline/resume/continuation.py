"""`train.continue_from`: finding the state that a run goes on from, and loading it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qsweep.errors import UserError
from qsweep.models.config import FIXED_VALUE_RANGE, PRIOR_SCALE
from qsweep.pipeline.config.keys import flatten, training_params, traits_of
from qsweep.pipeline.config.load import stored_config
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.formats import VERSIONS, resume_version_1
from qsweep.pipeline.formats.resume import Returns, upgrade_from_version_5, upgrade_state
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.resume.checkpoint_folders import last_used, params_in, run_params
from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.task.task import Task

if TYPE_CHECKING:
    from qsweep.pipeline.training.trainer import Trainer

logger = logging.getLogger("qsweep")


def find_state(task: Task, seed: int) -> Path | None:
    """The folder of this seed's checkpoints that was used last, if there is one that fits."""
    config = task.config
    if config.train.continue_from is None:
        return None
    own_params = run_params(task.chosen_config, seed)
    # Each folder that fits is ranked by the time of its last use, and then by its step.
    ranks: dict[Path, tuple[int, int]] = {}
    last_problem = None
    source = Outputs(config.train.continue_from).resume / "train"
    for folder in sorted(source.glob("*/")):
        params = params_in(folder)
        outline = Checkpoints(folder).outline()
        # A run that continues from its own output folder finds its own checkpoints there too.
        if outline is None or params == own_params:
            continue
        if params is None:
            step = resume_version_1.step_of(outline, config.train.seeds, seed)
        else:
            step = outline["trainer"]["step"] if params["train"]["seeds"] == [seed] else None
        if step is None:
            continue
        if problem := _why_not(task, params, step):
            last_problem = problem
        else:
            ranks[folder] = last_used(folder), step
    if ranks:
        return max(ranks, key=ranks.__getitem__).resolve()
    if last_problem:
        raise UserError(
            f"train.continue_from: seed {seed} in {config.train.continue_from} {last_problem}"
        )
    return None


def _in_effect(config: Config) -> dict[str, Any]:
    """The training params by dotted key, with each null that stands for a number filled in."""
    params = dict(flatten(training_params(config)))
    if params["model.torso"] == "pixels":
        # The two differ only where the networks do too, which loading the state then shows.
        params["model.torso"] = "auto"
    if config.agent.scales_rewards:
        return params
    value_min, value_max = FIXED_VALUE_RANGE
    defaults = {
        "model.value_min": value_min,
        "model.value_max": value_max,
        "model.prior_scale": PRIOR_SCALE,
    }
    return params | {key: number for key, number in defaults.items() if params[key] is None}


def _why_not(task: Task, params: Mapping[str, Any] | None, step: int) -> str | None:
    """The reason why the task cannot continue a state with these params and step, if any."""
    config = task.config
    budget = config.train.total_steps
    if budget and step >= budget + config.env.num_envs:
        return f"is at step {step:,} already. Raise train.total_steps, which counts from step 0."
    # Read as a config, an earlier release's params gain the keys that were added since.
    saved = _in_effect(stored_config(params) if params else task.chosen_config)
    current = _in_effect(task.chosen_config)
    features = task.features
    for key in saved | current:
        traits = traits_of(key)
        is_read = traits.needs in (None, *features)
        if is_read and traits.fixed_when_continued and saved.get(key) != current.get(key):
            return (
                f"was trained with {key}: {saved.get(key)}, and its saved state depends on that. "
                "Keep the value, or take only the weights with train.warm_start."
            )
    return None


def check_continuation(task: Task) -> None:
    """Refuse a `train.continue_from` that holds no seed's state, and warn if it lacks some."""
    config = task.config
    folder = config.train.continue_from
    if folder is None:
        return
    missing = [str(seed) for seed in config.train.seeds if find_state(task, seed) is None]
    if len(missing) == len(config.train.seeds):
        raise UserError(
            f"train.continue_from: {folder} holds no state for seed {', '.join(missing)}. It must "
            "be the --out of a run that was interrupted, or that had train.keep_state: true."
        )
    if missing:
        logger.warning(
            "%s holds no state for seed %s: starting afresh.", folder, ", ".join(missing)
        )


def load_continued(folder: Path, trainer: "Trainer") -> dict[str, Any]:
    """Restore the trainer but for its environments, and return the state in the present format."""
    source = trainer.task.config.train.continue_from
    checkpoints = Checkpoints(folder)
    state = checkpoints.load(tidy=False)
    if state is None:
        raise UserError(f"train.continue_from: every checkpoint in {folder} is damaged.")
    try:
        if checkpoints.version < VERSIONS["resume state"]:
            state = _upgraded(state, checkpoints, trainer)
        trainer.set_state(state["trainer"])
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(
            f"train.continue_from: the state in {source} does not fit these params ({error}). "
            "Give the env, model and agent that it was trained with."
        ) from error
    return state


def _upgraded(
    state: dict[str, Any], checkpoints: Checkpoints, trainer: "Trainer"
) -> dict[str, Any]:
    """The state of an earlier format version, converted to the present one."""
    if checkpoints.version == 6:
        return state  # Version 7 only added parts, which an earlier run's params leave off.
    if checkpoints.version == 5:
        return upgrade_from_version_5(state)
    task = trainer.task
    fresh_state = trainer.get_state()
    params = params_in(checkpoints.folder)
    if checkpoints.version == 1:
        seeds = task.config.train.seeds
        depth = task.spec.teams[task.learned[0]].encoder.shape[0]
        state = resume_version_1.upgrade_seed(state, seeds, trainer.seed, fresh_state, depth)
    saved_config = stored_config(params) if params else task.config
    agent = saved_config.agent
    returns = Returns(agent.gamma, agent.reward_factor, task.spec.turn_based)
    return upgrade_from_version_5(upgrade_state(state, fresh_state, returns))
