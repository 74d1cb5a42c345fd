"""Turns output folders and score files into named agents."""

import os
from collections.abc import Sequence
from pathlib import Path

from qsweep.errors import UserError
from qsweep.pipeline.analysis.agent_scores import (
    MAX_SCORES,
    AgentScores,
    differing_conditions,
    differing_inputs,
)
from qsweep.pipeline.analysis.score_files import UNNAMED_TASK, read_scores
from qsweep.pipeline.analysis.score_folders import read_folder

MAX_AGENTS = 40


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
            _pool(read_folder(path, metric, warnings), from_folders)
        else:
            file_name = _shortest_unique_ending(_stem(path), stems)
            read_scores(path, file_name, metric, from_files, warnings)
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
            agent.choices = {
                key: value for key, value in agent.choices.items() if new.choices.get(key) == value
            }
            agent.conditions |= new.conditions
            agent.inputs |= new.inputs
            agent.spaces |= new.spaces
            agent.scores.setdefault(task, {}).update(seeds)
            agent.folders += new.folders
            for name, scores in new.baselines.get(task, {}).items():
                agent.baselines.setdefault(task, {}).setdefault(name, {}).update(scores)
            return
    agents.append(new)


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
