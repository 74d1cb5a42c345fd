"""The conditions that policies are scored or filmed under, and the folder that belongs to them."""

import logging
from pathlib import Path
from typing import Any

from qsweep.files import digest
from qsweep.from_env import variables_in
from qsweep.pipeline.cache.identity import data_files, environment_packages, listed, user_modules
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import BUILT_IN_PLAYERS, Config
from qsweep.pipeline.evaluation.trained_policies import TrainFolder
from qsweep.pipeline.outputs.provenance import (
    Provenance,
    policy_digests,
    read_provenance,
    replaced_policies,
)
from qsweep.pipeline.user_code.inputs import CHANGING
from qsweep.pipeline.user_code.modules import meaning_of
from qsweep.pipeline.user_code.session import Session
from qsweep.version import VERSION

logger = logging.getLogger("qsweep")


def _asked_for(config: Config, trained: TrainFolder) -> dict[str, Any]:
    """The keys of `env` that change what a policy scores."""
    plain = {"wrappers": {"__all__": {"train_only"}}}
    env, task = config.env.as_scored.model_dump(mode="json", exclude=plain), trained.task
    names = ["id", "kwargs", "reset_options", "wrappers", "teams"]
    names += ["atari"] * ("atari" in task.spec.notes) + ["stand_in"] * (len(task.learned) > 1)
    return dict(flatten({name: env[name] for name in names if env[name]}, "env."))


def named_inputs(config: Config, session: Session) -> dict[str, str]:
    """The digests of the files and variables that the `env` params name."""
    named = [f"file {path.as_posix()}" for path in data_files(config)]
    named += [f"variable {name}" for name in variables_in(config.to_dict()["env"])]
    return {name: session.current(name) for name in named}


def provenance_of(trained: TrainFolder) -> Provenance:
    task, config = trained.task, trained.task.config
    conditions = _asked_for(config, trained) | {"step_cap": task.step_cap}
    if config.evaluate.epsilon:
        conditions["evaluate.epsilon"] = config.evaluate.epsilon
    for team, player in task.players.items():
        if player not in BUILT_IN_PLAYERS:
            conditions[f"opponent.{team}"] = digest(Path(player).read_bytes())
    session = trained.task.session
    of_environment = with_values(Config(), {"env": config.env.as_scored.model_dump(mode="json")})
    if files := user_modules(of_environment, session):
        conditions["environment_code"] = digest(
            [meaning_of(session.sources(file)) for file in files]
        )
    conditions |= named_inputs(of_environment, session)
    values = session.code(of_environment).digests
    conditions |= {f"value {name}": found for name, found in values.items()}
    conditions |= {
        name.replace(" ", "."): version for name, version in environment_packages(task.env).items()
    }
    if config.env.id.startswith("qsweep/"):
        conditions["package.qsweep"] = VERSION
    for seed in replaced_policies(trained.outputs):
        logger.warning("%s is not the policy that training wrote.", trained.outputs.policy(seed))
    return Provenance(
        params_digest=trained.record.params_digest,
        policies=policy_digests(trained.outputs),
        conditions=conditions,
    )


def other_conditions(trained: TrainFolder, made: Provenance, main: Path) -> str | None:
    """A tag for conditions whose results must not go into the folder `main`.

    That is for the conditions of training. Another cap may have it while it is not taken.
    """
    now, params = trained.task.config, trained.record.params
    then = with_values(now, {"env": params["env"]})
    tag = digest(made.conditions)[:8]
    if _asked_for(then, trained) != _asked_for(now, trained):
        return tag
    if edits := _edits_since_training(trained):
        logger.warning(
            "The policies in %s were trained with other code or data. What changed: %s. To train "
            "with those, run `qsweep train` or `qsweep run`.",
            *(trained.outputs.train, listed(list(edits))),
        )
        return digest([made.conditions, edits])[:8]
    cap = params.get("evaluate", {}).get("max_episode_steps")
    if (
        trained.task.with_values({"evaluate.max_episode_steps": cap}).step_cap
        == trained.task.step_cap
    ):
        return None
    held = read_provenance(main)
    if held is None:
        return tag if any(main.glob("*.json")) else None
    return tag if held.is_of(trained.outputs) and held.conditions != made.conditions else None


def _edits_since_training(trained: TrainFolder) -> dict[str, str]:
    """The present digests of the environment's code and data, where training had others."""
    config = trained.task.config
    identity = trained.record.identity
    session = trained.task.session
    of_environment = with_values(Config(), {"env": config.env.as_scored.model_dump(mode="json")})
    then = identity.get("fingerprint", {})
    reads = {name: was for name, was in identity.get("reads", {}).items() if was != CHANGING}
    code = session.code(of_environment)
    now = {f"code {module}": session.current(f"code {module}") for module in code.files}
    now |= {f"value {item}": found for item, found in code.digests.items()}
    now |= named_inputs(of_environment, session)
    edits = {name: found for name, found in now.items() if then.get(name, found) != found}
    # Only what the environment reads can change a score, and the agent's code is no part of it.
    if code.is_any:
        for name in session.changes(config, reads):
            is_agents = name.startswith("code ") and name in then
            if name in reads and not is_agents:
                edits[name] = session.current(name)
    return edits
