"""Reads the scores in an output folder, unless they are not those of its policies."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from qsweep.errors import UserError
from qsweep.pipeline.analysis.agent_scores import MAX_SCORES, USERS_INPUTS, AgentScores
from qsweep.pipeline.analysis.score_files import seed_label
from qsweep.pipeline.analysis.tables import read_table
from qsweep.pipeline.formats.outputs import upgrade_policy
from qsweep.pipeline.formats.params import upgrade_params
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.provenance import FILE_NAME, read_provenance, replaced_policies
from qsweep.pipeline.outputs.train_folder import read_training
from qsweep.shell import command_line


def read_folder(folder: Path, metric: str, warnings: list[str]) -> AgentScores:
    """The agent of one output folder."""
    outputs = outputs_of(folder)
    for needed, stage in ((outputs.params, "train"), (outputs.seed_scores, "evaluate")):
        if not needed.is_file():
            raise UserError(
                f"{needed} is missing. Give a folder that `qsweep {stage}` has written to "
                "(its --out), or a CSV of agent,task,seed,score."
            )
    try:
        params = dict(_flattened(upgrade_params(dict(json.loads(outputs.params.read_bytes())))))
        task = str(params.pop("env.id"))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{outputs.params} is damaged ({error!r}). Train again.") from error
    params.pop("format_version", None)
    params.pop("train.seeds", None)
    columns = [*dict.fromkeys(["diverged", "return", metric])]
    rows = read_table(outputs.seed_scores, ["seed"], columns, MAX_SCORES)
    by_seed = {seed_label(row.text["seed"]): row.numbers for row in rows}
    if diverged := [seed for seed, row in by_seed.items() if row["diverged"]]:
        warnings.append(
            f"{folder}: {len(diverged)} of {len(rows)} seeds diverged ({', '.join(diverged)}) "
            "and count at the random policy's score."
        )
    returns = {seed: row["return"] for seed, row in by_seed.items()}
    conditions = _vouched_conditions(outputs, returns, warnings) or {
        key: value for key, value in params.items() if key.startswith(("env.kwargs", "env.teams"))
    }
    scores = {seed: row[metric] for seed, row in by_seed.items()}
    training = read_training(outputs) if outputs.summary.exists() else None
    agent = AgentScores(
        scores={task: scores},
        params=params,
        choices=training.choices if training else {},
        folders=[(task, folder)],
        conditions={task: conditions},
        inputs={task: _trained_on(training.identity if training else {})},
    )
    agent.spaces[task] = _spaces_of(outputs, by_seed)
    if outputs.baseline_scores.is_file():
        for row in read_table(outputs.baseline_scores, ["baseline", "seed"], [metric], MAX_SCORES):
            of_baseline = agent.baselines.setdefault(task, {}).setdefault(row.text["baseline"], {})
            of_baseline[seed_label(row.text["seed"])] = row.numbers[metric]
    return agent


def _spaces_of(outputs: Outputs, seeds: Iterable[str]) -> Any:
    """Each team's observation and action spaces, from the first policy that can be read."""
    for seed in seeds:
        with suppress(OSError, ValueError, LookupError, TypeError, SafetensorError):
            with safe_open(outputs.policy(int(seed)), framework="numpy") as file:
                teams = upgrade_policy(json.loads(file.metadata()["qsweep"]))["teams"]
            return {
                name: [team["encoder"]["space"], team["actions"]] for name, team in teams.items()
            }
    return None


def _trained_on(identity: Mapping[str, Any]) -> dict[str, str]:
    """The digests of the user's code and data, from the identity of a training."""
    inputs = identity.get("fingerprint", {}) | identity.get("reads", {})
    return {name: digest for name, digest in inputs.items() if name.startswith(USERS_INPUTS)}


def outputs_of(folder: Path) -> Outputs:
    """The paths that belong to an output folder, or to one of the folders of scores in it."""
    if not (folder / FILE_NAME).is_file():
        return Outputs(folder)
    parent = Path(os.path.normpath(folder / ".."))
    if (parent / FILE_NAME).is_file():
        return outputs_of(parent).under(folder.resolve().name)
    return Outputs(parent, folder.resolve().name.partition("evaluate-")[2] or None)


def _vouched_conditions(
    outputs: Outputs, returns: Mapping[str, float], warnings: list[str]
) -> dict[str, Any] | None:
    """The conditions that a folder's scores were earned under, or None if it has no record.

    Scores that are not those of the folder's policies are refused.
    """
    provenance = read_provenance(outputs.evaluate)
    renew = f"`{command_line('qsweep', 'evaluate', '--out', outputs.root)}`"
    if provenance is None and not (
        outputs.summary.exists() and read_training(outputs).has_provenance
    ):
        warnings.append(
            f"{outputs.evaluate} does not record which policies earned its scores, as qsweep 0.1.0 "
            f"kept no such record. If it was trained again since, renew them with {renew}."
        )
        return None
    if provenance is None or not (provenance.is_of(outputs) and provenance.has_returns(returns)):
        raise UserError(
            f"The scores in {outputs.evaluate} are stale: they are not those of the policies in "
            f"{outputs.train}. Evaluate again, with {renew} and the params that trained them."
        )
    for seed in replaced_policies(outputs):
        warnings.append(f"{outputs.policy(seed)} is not the policy that the params trained.")
    return provenance.conditions | provenance.reads


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key}.{name}" if key else name)
    else:
        yield key, value
