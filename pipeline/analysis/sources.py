"""Turns output folders and score files into named agents."""

import json
import os
import re
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from qsweep.errors import UserError
from qsweep.pipeline.analysis.tables import Row, read_table
from qsweep.pipeline.formats.outputs import upgrade_policy
from qsweep.pipeline.formats.params import upgrade_params
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.provenance import FILE_NAME, read_provenance, replaced_policies
from qsweep.pipeline.outputs.train_folder import read_training
from qsweep.pipeline.spreadsheets.header import MissingColumns
from qsweep.shell import command_line

MAX_SCORES = 20_000
OTHER_COLUMN_NAMES = {
    "agent": ("algorithm", "algo", "alg", "method", "model", "agent_name", "exp_name"),
    "task": ("env", "env_id", "env_name", "environment", "game"),
    "seed": ("run", "run_id", "trial", "repeat", "replicate", "random_seed"),
    "score": (
        "return",
        "returns",
        "reward",
        "mean_return",
        "mean_reward",
        "eval_return",
        "episodic_return",
        "episode_return",
        "final_return",
        "final_score",
    ),
}
UNNAMED_TASK = "the task"
UNFINISHED = ("crashed", "failed", "killed", "running", "scheduled", "pending", "preempted")
OPTIONAL = ["agent", "task"]


def score_rows(path: Path, metric: str = "return") -> list[Row]:
    """Read a CSV of scores, with each row's number under the key `score`.

    The scores are those of the column that `metric` names, unless that is the default.
    """
    column = "score" if metric == "return" else metric
    try:
        rows = read_table(
            path,
            text=[*OPTIONAL, "seed"],
            numbers=[column],
            max_rows=MAX_SCORES,
            other_names=OTHER_COLUMN_NAMES,
            optional=OPTIONAL,
            check=_refuse_unfinished,
        )
    except MissingColumns as error:
        if list(error.nearest.headings[:3]) == ["r", "l", "t"]:
            raise UserError(
                f"{path} is a Stable-Baselines3 monitor file, which holds one run's training "
                "episodes (r,l,t). `compare` needs a final score for each seed. Evaluate each "
                "seed's last policy, and give a CSV with a row for each: agent,task,seed,score."
            ) from None
        raise UserError(f"{error} --metric names the column of scores.") from None
    missing = [column for column in OPTIONAL if column not in rows[0].text]
    if missing and (heading := _grouping_column(rows)) is not None:
        raise UserError(
            f"{path} has no column {' or '.join(missing)}, but its column {heading} sorts the "
            "rows into groups. Rename it if it is that, or else delete it."
        )
    return [replace(row, numbers={"score": row.numbers[column]}) for row in rows]


def _grouping_column(rows: Sequence[Row]) -> str | None:
    """The first unused column whose words sort the rows into groups, as agents or tasks would."""
    for heading in rows[0].others:
        cells = [row.others[heading] for row in rows]
        are_words = all(any(map(str.isalpha, cell)) for cell in cells)
        if are_words and 1 < len(set(cells)) < len(cells):
            return heading
    return None


def _refuse_unfinished(rows: Mapping[str, Mapping[str, str]]) -> None:
    """Refuse a table that lists runs which have not finished.

    An export of W&B or MLflow lists every run, with whatever it had last logged.
    """
    unfinished = [
        f"{place} ({cell})"
        for place, cells in rows.items()
        for heading in ("state", "status")
        if (cell := cells.get(heading, "").casefold()) in UNFINISHED
    ]
    if unfinished:
        raise UserError(
            f"These runs have no final score: {'; '.join(unfinished[:10])}. Let them finish, or "
            "run them again. To delete the rows of failed runs may flatter their agent."
        )


MAX_AGENTS = 40
USERS_INPUTS = (
    "code ",
    "source ",
    "value ",
    "file ",
    "folder ",
    "path ",
    "link ",
    "log ",
    "possible input ",
    "the program's arguments",
    "variable ",
    "the environment variables",
    "unseen reads",
    "the calling process",
)
"""The prefixes of the keys that record the user's code and data.

Which of these a run has depends on its episodes, so only those that both have are compared.
"""


@dataclass
class AgentScores:
    """One agent's scores, with what is known of how it was trained and scored."""

    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """The final scores, by task and then by seed."""
    params: dict[str, Any] | None = None
    """The params by dotted key, without the seeds and the task. A score file has none."""
    folders: list[tuple[str, Path]] = field(default_factory=list)
    """Each output folder, with its task."""
    conditions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The conditions that its folders were scored under, by task."""
    inputs: dict[str, dict[str, str]] = field(default_factory=dict)
    """The digests of the user's code and data that it was trained with, by task."""
    spaces: dict[str, Any] = field(default_factory=dict)
    """The policies' observation and action spaces by task, if a policy file is there."""
    baselines: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    """The scores of fixed policies on its episodes, by task, baseline and seed."""

    def complete_baselines(self, task: str) -> dict[str, dict[str, float]]:
        """The scores of the baselines that all its pooled folders have, by name and seed."""
        baselines = self.baselines.get(task, {}).items()
        return {
            name: scores for name, scores in baselines if scores.keys() == self.scores[task].keys()
        }


def load_agents(paths: Sequence[Path], metric: str) -> tuple[dict[str, AgentScores], list[str]]:
    """The agents in the order given, and warnings about what was read."""
    warnings: list[str] = []
    from_files: dict[str, AgentScores] = {}
    from_folders: list[AgentScores] = []
    order: list[AgentScores] = []
    seen: set[Path] = set()
    stems = list(dict.fromkeys(_stem(path) for path in paths if not path.is_dir()))
    for path in paths:
        if path.resolve() in seen:
            warnings.append(f"{path} was given twice and counts once.")
        elif path.is_dir():
            _pool(_read_folder(path, metric, warnings), from_folders)
        else:
            file_name = _shortest_unique_ending(_stem(path), stems)
            _read_scores(path, file_name, metric, from_files, warnings)
        seen.add(path.resolve())
        known = {id(agent) for agent in order}
        order += [
            agent for agent in (*from_files.values(), *from_folders) if id(agent) not in known
        ]
    _name_the_task(order)
    _check_size(order)
    _check_spelling(list(from_files), "agents")
    _check_spelling([task for agent in order for task in agent.scores], "tasks")
    names = {id(agent): name for name, agent in from_files.items()}
    for agent, name in zip(from_folders, _folder_names(from_folders), strict=True):
        while name in names.values():
            name += " (folder)"
        names[id(agent)] = name
        if len(agent.folders) > 1:
            pooled = ", ".join(str(folder) for _, folder in agent.folders)
            warnings.append(f"{pooled} have the same params, and are pooled as {name}.")
    return {names[id(agent)]: agent for agent in order}, warnings


def read_reference(path: Path) -> dict[str, tuple[float, float]]:
    """The random and human scores, by task in lower case."""
    reference: dict[str, tuple[float, float]] = {}
    for row in read_table(path, ["task"], ["random", "human"], MAX_SCORES):
        task = row.text["task"]
        ends = (row.numbers["random"], row.numbers["human"])
        if reference.setdefault(task.casefold(), ends) != ends:
            raise UserError(f"{row.place}: {task} is listed earlier with other scores.")
    return reference


def _read_scores(
    path: Path, file_name: str, metric: str, agents: dict[str, AgentScores], warnings: list[str]
) -> None:
    """Add a CSV's scores to `agents`. `file_name` names the agent if no column does."""
    repeats = []
    failed = Counter[str]()
    for row in score_rows(path, metric):
        name = row.text.get("agent", file_name)
        task = row.text.get("task", UNNAMED_TASK)
        seed = _seed_label(row.text["seed"])
        score = row.numbers["score"]
        seeds = agents.setdefault(name, AgentScores()).scores.setdefault(task, {})
        if seed in seeds:
            if seeds[seed] != score:
                raise UserError(
                    f"{row.place}: {name} on {task} already has the score {seeds[seed]:g} for "
                    f"seed {seed}. Give one row per training run, with its mean over episodes, "
                    "and name the columns that tell runs apart agent, task and seed."
                )
            repeats.append(row.place)
        seeds[seed] = score
        failed[f"{name} on {task}"] += row.others.get("failed") == "1"
    for cell, count in (+failed).items():
        warnings.append(
            f"{path}: {count} run(s) of {cell} failed, and count as random play or worse."
        )
    if repeats:
        warnings.append(f"Left out {len(repeats)} repeated row(s), the first at {repeats[0]}.")


def _seed_label(cell: str) -> str:
    """A seed in its plainest form, since a spreadsheet may write 7 as 07 or 7.0."""
    whole = re.fullmatch(r"0*(\d+?)([.,]0{1,2})?", cell)
    return whole[1] if whole else cell


def _read_folder(folder: Path, metric: str, warnings: list[str]) -> AgentScores:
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
    by_seed = {_seed_label(row.text["seed"]): row.numbers for row in rows}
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
    agent = AgentScores(
        scores={task: scores},
        params=params,
        folders=[(task, folder)],
        conditions={task: conditions},
        inputs={task: _trained_on(outputs)},
    )
    agent.spaces[task] = _spaces_of(outputs, by_seed)
    if outputs.baseline_scores.is_file():
        for row in read_table(outputs.baseline_scores, ["baseline", "seed"], [metric], MAX_SCORES):
            of_baseline = agent.baselines.setdefault(task, {}).setdefault(row.text["baseline"], {})
            of_baseline[_seed_label(row.text["seed"])] = row.numbers[metric]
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


def _trained_on(outputs: Outputs) -> dict[str, str]:
    """The user's code and data, by their digests."""
    identity = read_training(outputs).identity if outputs.summary.exists() else {}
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


def _pool(new: AgentScores, agents: list[AgentScores]) -> None:
    """Merge a folder's agent into one of `agents` that is like it, or else append it.

    Folders that share a seed on a task are reruns, not more evidence, and stay apart.
    """
    ((task, seeds),) = new.scores.items()
    for agent in agents:
        is_alike = agent.params == new.params and not (
            differing_conditions(agent, new) or differing_inputs(agent, new)
        )
        if is_alike and seeds.keys().isdisjoint(agent.scores.get(task, {})):
            agent.conditions |= new.conditions
            agent.inputs |= new.inputs
            agent.spaces |= new.spaces
            agent.scores.setdefault(task, {}).update(seeds)
            agent.folders += new.folders
            for name, scores in new.baselines.get(task, {}).items():
                agent.baselines.setdefault(task, {}).setdefault(name, {}).update(scores)
            return
    agents.append(new)


def differing_inputs(first: AgentScores, other: AgentScores) -> list[str]:
    """The code and data that both were trained with, in different versions."""
    first_inputs = dict(ChainMap(*first.inputs.values()))
    other_inputs = dict(ChainMap(*other.inputs.values()))
    shared = first_inputs.keys() & other_inputs.keys()
    return sorted(name for name in shared if first_inputs[name] != other_inputs[name])


def differing_conditions(first: AgentScores, other: AgentScores) -> dict[str, list[str]]:
    """Each way in which two agents were scored otherwise, in words and by task."""
    differences: dict[str, list[str]] = {}
    for task in sorted(first.conditions.keys() & other.conditions.keys()):
        first_values = first.conditions[task]
        other_values = other.conditions[task]
        # Scores without a record know only what the params say, which has no cap or package.
        are_recorded = "step_cap" in first_values and "step_cap" in other_values
        for key in first_values | other_values:
            is_known = are_recorded or key.startswith(("env.kwargs", "env.teams"))
            if key.startswith(USERS_INPUTS):
                is_known = key in first_values and key in other_values
            if is_known and first_values.get(key) != other_values.get(key):
                differences.setdefault(task, []).append(_in_words(key, first_values, other_values))
    return differences


def _in_words(key: str, *sides: Mapping[str, Any]) -> str:
    """Say how a condition differs between the sides.

    A digest would tell a reader nothing, so only what it stands for is named.
    """
    if key == "environment_code":
        return "another version of the environment's code"
    if key == "evaluate.reset_options_each":
        return f"other cases in {key}"
    if key.startswith((*USERS_INPUTS, "opponent.")):
        return f"another version of {key}"
    values = (json.dumps(side[key]) if key in side else "unset" for side in sides)
    return f"{key} {' against '.join(values)}"


def _folder_names(agents: Sequence[AgentScores]) -> list[str]:
    """A name for each agent: that of a parent which holds only its folders, or else theirs."""
    # The paths are not resolved, since a link's own name is the one that the user chose.
    groups = [
        [Path(os.path.normpath(path.absolute())) for _, path in agent.folders] for agent in agents
    ]
    all_folders = [folder for group in groups for folder in group]
    homes = []
    for group in groups:
        parent = Path(os.path.commonpath(group))
        inside = sum(folder.is_relative_to(parent) for folder in all_folders)
        homes.append([parent] if inside == len(group) < len(all_folders) else group)
    named = [folder for home in homes for folder in home]
    return ["+".join(_shortest_unique_ending(folder, named) for folder in home) for home in homes]


def _stem(file: Path) -> Path:
    return Path(os.path.normpath(file.absolute())).with_suffix("")


def _shortest_unique_ending(folder: Path, folders: Sequence[Path]) -> str:
    for length in range(1, len(folder.parts)):
        ending = folder.parts[-length:]
        if sum(other.parts[-length:] == ending for other in folders) == 1:
            return "/".join(ending)
    return str(folder)


def _name_the_task(agents: Sequence[AgentScores]) -> None:
    """Assign scores without a task column to the one task that the other agents have."""
    named = {task for agent in agents for task in agent.scores} - {UNNAMED_TASK}
    if not named:
        return
    for agent in agents:
        if UNNAMED_TASK not in agent.scores:
            continue
        if len(named) > 1 or len(agent.scores) > 1:
            raise UserError(
                "A score file has no task column, and the other scores are of "
                f"{', '.join(sorted(named)[:5])}. Add a column task to it."
            )
        agent.scores = {next(iter(named)): agent.scores[UNNAMED_TASK]}


def _check_size(agents: Sequence[AgentScores]) -> None:
    scores = sum(len(seeds) for agent in agents for seeds in agent.scores.values())
    if len(agents) > MAX_AGENTS or scores > MAX_SCORES:
        raise UserError(
            f"There are {len(agents):,} agents and {scores:,} scores. One comparison takes at "
            f"most {MAX_AGENTS} and {MAX_SCORES:,}."
        )


def _check_spelling(names: Sequence[str], kind: str) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        first = spellings.setdefault(name.casefold(), name)
        if first != name:
            raise UserError(
                f"The {kind} {first!r} and {name!r} differ only in case. Spell them alike, or "
                "give them different names."
            )
