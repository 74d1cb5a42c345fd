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
    excluded = {"wrappers": {"__all__": {"train_only"}}}
    env = config.env.as_scored.model_dump(mode="json", exclude=excluded)
    task = trained.task
    names = ["id", "kwargs", "reset_options", "wrappers", "teams"]
    if "atari" in task.spec.notes:
        names.append("atari")
    if len(task.learned) > 1:
        names.append("stand_in")
    return dict(flatten({name: env[name] for name in names if env[name]}, "env."))


def _environment_only(config: Config) -> Config:
    """The default params with this config's `env` as it is scored, so without the agent's code."""
    return with_values(Config(), {"env": config.env.as_scored.model_dump(mode="json")})


def named_inputs(config: Config, session: Session) -> dict[str, str]:
    """The digests of the files and variables that the `env` params name."""
    named = [f"file {path.as_posix()}" for path in data_files(config)]
    named += [f"variable {name}" for name in variables_in(config.to_dict()["env"])]
    return {name: session.current(name) for name in named}


def provenance_of(trained: TrainFolder) -> Provenance:
    """The record of which policies are played, and under which conditions."""
    task = trained.task
    config = task.config
    conditions = _asked_for(config, trained) | {"step_cap": task.step_cap}
    if config.evaluate.epsilon:
        conditions["evaluate.epsilon"] = config.evaluate.epsilon
    if task.cases:
        conditions["evaluate.reset_options_each"] = digest(task.cases)
    for team, player in task.players.items():
        if player not in BUILT_IN_PLAYERS:
            conditions[f"opponent.{team}"] = digest(Path(player).read_bytes())
    session = trained.task.session
    env_config = _environment_only(config)
    if files := user_modules(env_config, session):
        conditions["environment_code"] = digest(
            [meaning_of(session.sources(file)) for file in files]
        )
    conditions |= named_inputs(env_config, session)
    values = session.code(env_config).digests
    conditions |= {f"value {name}": value_digest for name, value_digest in values.items()}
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


def other_conditions(trained: TrainFolder, provenance: Provenance, main: Path) -> str | None:
    """A tag for conditions whose results must not go into the folder `main`, or else None.

    That folder is for the conditions of training. Results under another step cap may go there
    while it is not taken.

    Args:
        provenance: The provenance of the results that are about to be written.
    """
    task = trained.task
    training_params = trained.record.params
    with_training_env = with_values(task.config, {"env": training_params["env"]})
    tag = digest(provenance.conditions)[:8]
    if _asked_for(with_training_env, trained) != _asked_for(task.config, trained):
        return tag
    if edits := _edits_since_training(trained):
        logger.warning(
            "The policies in %s were trained with other code or data. What changed: %s. To train "
            "with those, run `qsweep train` or `qsweep run`.",
            trained.outputs.train,
            listed(list(edits)),
        )
        return digest([provenance.conditions, edits])[:8]
    training_cap = training_params.get("evaluate", {}).get("max_episode_steps")
    with_training_cap = task.with_values({"evaluate.max_episode_steps": training_cap})
    if with_training_cap.step_cap == task.step_cap:
        return None
    existing = read_provenance(main)
    if existing is None:
        is_taken = any(main.glob("*.json"))
    else:
        is_taken = existing.is_of(trained.outputs) and existing.conditions != provenance.conditions
    return tag if is_taken else None


def _edits_since_training(trained: TrainFolder) -> dict[str, str]:
    """The present digests of the environment's code and data, where training had others."""
    config = trained.task.config
    identity = trained.record.identity
    session = trained.task.session
    env_config = _environment_only(config)
    fingerprint = identity.get("fingerprint", {})
    reads = {
        name: read_digest
        for name, read_digest in identity.get("reads", {}).items()
        if read_digest != CHANGING
    }
    code = session.code(env_config)
    current = {f"code {module}": session.current(f"code {module}") for module in code.files}
    current |= {f"value {item}": value_digest for item, value_digest in code.digests.items()}
    current |= named_inputs(env_config, session)
    edits = {
        name: current_digest
        for name, current_digest in current.items()
        if name in fingerprint and fingerprint[name] != current_digest
    }
    # Only what the environment reads can change a score, and the agent's code is no part of it.
    if code.is_any:
        for name in session.changes(config, reads):
            is_agent_code = name.startswith("code ") and name in fingerprint
            if name in reads and not is_agent_code:
                edits[name] = session.current(name)
    return edits
