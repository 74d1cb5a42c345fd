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
    wanted, steps, refusal = run_params(config, seed), {}, None
    for folder in sorted((Outputs(config.train.continue_from).resume / "train").glob("*/")):
        params, outline = params_in(folder), Checkpoints(folder).outline()
        # A run that continues from its own output folder finds its own checkpoints there too.
        if outline is None or params == wanted:
            continue
        if params is None:
            step = resume_version_1.step_of(outline, config.train.seeds, seed)
        else:
            step = outline["trainer"]["step"] if params["train"]["seeds"] == [seed] else None
        if step is None:
            continue
        if problem := _why_not(task, params, step):
            refusal = problem
        else:
            steps[folder] = last_used(folder), step
    if refusal and not steps:
        raise UserError(
            f"train.continue_from: seed {seed} in {config.train.continue_from} {refusal}"
        )
    return max(steps, key=steps.__getitem__).resolve() if steps else None


def _in_effect(config: Config) -> dict[str, Any]:
    """The training params by dotted key, with each null that stands for a number filled in."""
    params, numbers = dict(flatten(training_params(config))), {}
    if not config.agent.scales_rewards:
        numbers = dict(zip(("model.value_min", "model.value_max"), FIXED_VALUE_RANGE, strict=True))
        numbers["model.prior_scale"] = PRIOR_SCALE
    return params | {key: number for key, number in numbers.items() if params[key] is None}


def _why_not(task: Task, params: Mapping[str, Any] | None, step: int) -> str | None:
    config = task.config
    budget = config.train.total_steps
    if budget and step >= budget + config.env.num_envs:
        return f"is at step {step:,} already. Raise train.total_steps, which counts from step 0."
    # Read as a config, an earlier release's params gain the keys that were added since.
    then, now = _in_effect(stored_config(params) if params else config), _in_effect(config)
    if "action parts" not in task.features:
        del then["env.max_joint_actions"], now["env.max_joint_actions"]
    for key in then | now:
        if traits_of(key).fixed_when_continued and then.get(key) != now.get(key):
            return (
                f"was trained with {key}: {then.get(key)}, and its saved state depends on that. "
                "Keep the value, or take only the weights with train.warm_start."
            )
    return None


def check_continuation(task: Task) -> None:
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
    state = (checkpoints := Checkpoints(folder)).load(tidy=False)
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
    if checkpoints.version == 5:
        return upgrade_from_version_5(state)
    task, fresh, params = trainer.task, trainer.get_state(), params_in(checkpoints.folder)
    if checkpoints.version == 1:
        seeds, depth = task.config.train.seeds, task.spec.teams[task.learned[0]].encoder.shape[0]
        state = resume_version_1.upgrade_seed(state, seeds, trainer.seed, fresh, depth)
    agent = (stored_config(params) if params else task.config).agent
    returns = Returns(agent.gamma, agent.reward_factor, task.spec.turn_based)
    return upgrade_from_version_5(upgrade_state(state, fresh, returns))
