"""Compares agents across training seeds and tasks."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from qsweep.errors import UserError
from qsweep.files import refuse_to_overwrite, write_json
from qsweep.models.section import as_choice
from qsweep.pipeline.analysis import statistics
from qsweep.pipeline.analysis.agent_scores import (
    AgentScores,
    differing_conditions,
    differing_inputs,
)
from qsweep.pipeline.analysis.baselines import AgainstBaseline, have_moved, judge_against
from qsweep.pipeline.analysis.comparison import TITLES, AgentSummary, Comparison, Matchup
from qsweep.pipeline.analysis.score_files import read_reference
from qsweep.pipeline.analysis.score_folders import outputs_of
from qsweep.pipeline.analysis.sources import load_agents
from qsweep.pipeline.analysis.statistics import Scores
from qsweep.pipeline.outputs.train_folder import read_curves
from qsweep.shell import command_line

_MIN_RESAMPLES = 2_000
_MAX_DRAWS = 20_000_000
_SEEDS_FOR_FAIR_INTERVALS = 5
_MAX_SCORE = 1e100
_NAMES_IN_A_MESSAGE = 5

PathLike = str | os.PathLike[str]
Reference = Mapping[str, tuple[float, float]]


def compare(
    *paths: PathLike,
    reference: PathLike | None = None,
    metric: str = "return",
    maximize: bool = True,
    baseline: str | None = None,
    target: float | None = None,
    out: PathLike | None = None,
) -> Comparison:
    """Compare output folders, or CSVs of `agent,task,seed,score`.

    Args:
        reference: A CSV of `task,random,human` to normalise by.
        metric: What to compare: an output folder's metric, or a CSV's column of scores.
        maximize: Whether a higher score is better.
        baseline: The agent that every other is judged against, by default the first.
        target: The score from which the optimality gap is the shortfall, by default 1.
        out: A folder to write pictures and `comparison.json` into.
    """
    if not paths:
        raise UserError("Give at least one output folder or CSV of scores to compare.")
    if reference is not None and not maximize:
        raise UserError(
            "Normalised scores always rise from random to human, so they cannot be minimized. "
            "Where lower is better, give a human score below the random one."
        )
    if target is not None and not math.isfinite(target):
        raise UserError(f"The target must be a finite number, not {target}.")
    metric = as_choice(metric, ("return", "length"))
    agents, warnings = load_agents([Path(path) for path in paths], metric)
    baseline = next(iter(agents)) if baseline is None else baseline
    if baseline not in agents:
        raise UserError(f"The baseline {baseline!r} is none of the agents: {', '.join(agents)}.")
    agents = {baseline: agents[baseline]} | agents
    ends = None if reference is None else read_reference(Path(reference))
    tasks = _shared_tasks(agents, ends, warnings)
    scores = {
        name: [_normalised(_in_seed_order(agent.scores[task]), task, ends) for task in tasks]
        for name, agent in agents.items()
    }
    environment_warnings = _environment_warnings(agents, baseline)
    warnings += _input_warnings(agents, baseline)
    paired = {
        name
        for name, agent in agents.items()
        if all(agent.scores[task].keys() == agents[baseline].scores[task].keys() for task in tasks)
    }
    comparison = compare_scores(
        scores, tasks, paired, maximize, normalised=ends is not None, target=target
    )
    comparison = replace(
        comparison,
        metric=metric if any(agent.folders for agent in agents.values()) else "score",
        matchups={
            name: replace(
                _withheld_if_tasks_differ(matchup, agents[name], agents[baseline], metric),
                warning=environment_warnings.get(name, ""),
            )
            for name, matchup in comparison.matchups.items()
        },
        differing_params=_differing_params(agents),
        against_baselines={
            name: _against_baselines(agent, tasks, maximize)
            for name, agent in agents.items()
            if agent.baselines and metric in ("return", "length")
        },
        warnings=[*environment_warnings.values(), *warnings, *comparison.warnings],
    )
    if out is None:
        return comparison
    return _write(comparison, agents, scores, Path(out))


def _in_seed_order(by_seed: Mapping[str, float]) -> list[float]:
    return [by_seed[seed] for seed in sorted(by_seed)]


def _environment_warnings(agents: Mapping[str, AgentScores], baseline: str) -> dict[str, str]:
    """A warning for each agent that was scored in another environment than the baseline."""
    warnings = {}
    for name, agent in agents.items():
        if by_task := differing_conditions(agent, agents[baseline]):
            differences = "; ".join(dict.fromkeys(chain(*by_task.values())))
            warnings[name] = (
                f"{name} and {baseline} were scored in different environments: {differences}."
            )
    return warnings


def _input_warnings(agents: Mapping[str, AgentScores], baseline: str) -> list[str]:
    """A warning for each agent that was trained with other code or data than the baseline."""
    return [
        f"{name} and {baseline} were trained with different versions of: {', '.join(inputs)}."
        for name, agent in agents.items()
        if (inputs := differing_inputs(agent, agents[baseline]))
    ]


def _against_baselines(
    agent: AgentScores, tasks: list[str], maximize: bool
) -> dict[str, dict[str, AgainstBaseline]]:
    """The verdicts on an agent against the fixed policies, by task and then by policy."""
    return {
        task: judge_against(agent.scores[task], baselines, maximize, len(tasks))
        for task in tasks
        if (baselines := agent.complete_baselines(task))
    }


def _write(
    comparison: Comparison,
    agents: Mapping[str, AgentScores],
    scores: Mapping[str, list[Scores]],
    out: Path,
) -> Comparison:
    """Write the pictures and the record in place of earlier ones, and add the pictures' paths."""
    record = out / "comparison.json"
    earlier = _earlier_files(record)
    comparison = replace(comparison, pictures=_draw(comparison, agents, scores, record, earlier))
    for stale in set(earlier) - {record, *comparison.pictures}:
        stale.unlink()
    write_json(record, comparison.to_dict())
    return comparison


def _earlier_files(record: Path) -> list[Path]:
    """The record of an earlier comparison in this place, with the pictures that it lists."""
    try:
        content = json.loads(record.read_bytes())
        pictures = list(content["pictures"]) if "agents" in content else None
    except (OSError, ValueError, LookupError, TypeError):
        return []
    if pictures is None:
        return []
    return [record, *(path for path in record.parent.glob("*.png") if path.name in pictures)]


def _withheld_if_tasks_differ(
    matchup: Matchup, agent: AgentScores, baseline: AgentScores, metric: str
) -> Matchup:
    """The matchup without its verdict, if the two environments may reward the same play otherwise.

    Policies with the same spaces can be scored in one environment. For others, and for a metric
    that is not the return, it is enough that trivial policies score alike in both.
    """
    for task, ways in differing_conditions(agent, baseline).items():
        spaces = agent.spaces.get(task), baseline.spaces.get(task)
        fit_each_other = None in spaces or spaces[0] == spaces[1]
        only_packages_differ = all(way.startswith("package.") for way in ways)
        must_be_rescored = fit_each_other and metric == "return" and not only_packages_differ
        trivial = agent.complete_baselines(task), baseline.complete_baselines(task)
        if not (must_be_rescored or have_moved(*trivial)):
            continue
        reason = "Trivial policies score otherwise too, so the two are not on one scale."
        if fit_each_other:
            folders = [
                folder
                for folder_task, folder in (*baseline.folders, *agent.folders)
                if folder_task == task
            ]
            roots = dict.fromkeys(outputs_of(folder).root for folder in folders)
            commands = (f"`{command_line('qsweep', 'evaluate', '--out', root)}`" for root in roots)
            reason = (
                f"To score them alike, run {' and '.join(commands)} with the same params, and "
                "compare the folders of scores that those name."
            )
        verdict = matchup.verdict.withheld(f"They did not play the same task. {reason}")
        return replace(matchup, verdict=verdict)
    return matchup


def compare_scores(
    scores: Mapping[str, list[Scores]],
    tasks: list[str],
    paired: Collection[str] = (),
    maximize: bool = True,
    normalised: bool = True,
    target: float | None = None,
) -> Comparison:
    """Judge every agent against the first.

    Args:
        scores: Each agent's scores by its name, as an array over seeds for each of the `tasks`.
        paired: The agents that have the first one's seeds, in the same order, and so shared its
            episodes.
        normalised: Whether the scores are normalised, so that the target is 1 by default.
        target: The score from which the optimality gap is the shortfall.
    """
    baseline, *others = scores
    runs = sum(len(task) for by_task in scores.values() for task in by_task)
    resamples = min(max(_MAX_DRAWS // runs, _MIN_RESAMPLES), statistics.RESAMPLES)
    gap = statistics.optimality_gap(1.0 if target is None else target, maximize)
    return Comparison(
        metric="score",
        maximize=maximize,
        normalised=normalised,
        target=1.0 if target is None and normalised else target,
        tasks=tasks,
        baseline=baseline,
        agents={name: _summary(by_task, tasks, gap, resamples) for name, by_task in scores.items()},
        matchups={
            name: _matchup(scores[name], scores[baseline], maximize, resamples, name in paired)
            for name in others
        },
        differing_params={},
        warnings=_statistical_warnings(scores),
    )


def _shared_tasks(
    agents: Mapping[str, AgentScores], reference: Reference | None, warnings: list[str]
) -> list[str]:
    """The tasks that every agent and any reference have. The rest are named in `warnings`."""
    all_tasks = {task for agent in agents.values() for task in agent.scores}
    tasks = {task for task in all_tasks if all(task in agent.scores for agent in agents.values())}
    if not tasks:
        listing = "; ".join(f"{name} has {_some(agent.scores)}" for name, agent in agents.items())
        raise UserError(
            f"No task has scores from every agent: {listing}. "
            "Folders count as one agent only if they differ in nothing but env.id and the seeds."
        )
    for name, agent in agents.items():
        if missing := all_tasks - agent.scores.keys():
            warnings.append(f"Left out for every agent, as {name} has no score: {_some(missing)}.")
    if reference is None:
        if len(tasks) > 1:
            warnings.append(
                "Without a reference the scores are pooled as they are, so unless they are "
                "already normalised, the tasks with the largest scores count most."
            )
        return sorted(tasks)
    unknown = {task for task in tasks if task.casefold() not in reference}
    if unknown == tasks:
        raise UserError(
            f"The reference has none of the tasks ({_some(tasks)}). It has {_some(reference)}."
        )
    if unknown:
        warnings.append(f"Left out, as the reference does not list them: {_some(unknown)}.")
    return sorted(tasks - unknown)


def _some(names: Iterable[str]) -> str:
    """The first few names in order, and a count of the rest."""
    ordered = sorted(names)
    listed = ", ".join(ordered[:_NAMES_IN_A_MESSAGE])
    more = len(ordered) - _NAMES_IN_A_MESSAGE
    return f"{listed} and {more} more" if more > 0 else listed


def _normalised(scores: Iterable[float], task: str, reference: Reference | None) -> Scores:
    random, human = (0.0, 1.0) if reference is None else reference[task.casefold()]
    if random == human:
        raise UserError(f"The reference gives {task} the same random and human score, {human:g}.")
    normalised = np.array([(score - random) / (human - random) for score in scores])
    if not (np.abs(normalised) < _MAX_SCORE).all():
        raise UserError(f"{task} has a score beyond {_MAX_SCORE:g}, which is the limit.")
    return normalised


def _summary(
    scores: list[Scores], tasks: list[str], gap: statistics.Aggregate, resamples: int
) -> AgentSummary:
    aggregates = [*statistics.AGGREGATES.items(), ("optimality_gap", gap)]
    return AgentSummary(
        {
            key: statistics.estimate_tasks(scores, aggregate, resamples)
            for key, aggregate in aggregates
        },
        {task: len(seeds) for task, seeds in zip(tasks, scores, strict=True)},
    )


def _matchup(
    candidate: list[Scores], baseline: list[Scores], maximize: bool, resamples: int, paired: bool
) -> Matchup:
    higher, lower = (candidate, baseline) if maximize else (baseline, candidate)
    return Matchup(
        statistics.judge_tasks(candidate, baseline, maximize, resamples, paired),
        statistics.probability_of_improvement(higher, lower, resamples),
    )


def _differing_params(agents: Mapping[str, AgentScores]) -> dict[str, dict[str, Any]]:
    known = {
        name: agent.params | agent.choices
        for name, agent in agents.items()
        if agent.params is not None
    }
    keys = sorted({key for params in known.values() for key in params})
    by_key = {key: {name: params.get(key) for name, params in known.items()} for key in keys}
    return {key: row for key, row in by_key.items() if len(set(map(repr, row.values()))) > 1}


def _statistical_warnings(scores: Mapping[str, list[Scores]]) -> list[str]:
    warnings = []
    for name, tasks in scores.items():
        counts = {len(task) for task in tasks}
        if min(counts) == 1:
            warnings.append(f"{name} has a task with one seed, which gives no interval.")
        elif min(counts) < _SEEDS_FOR_FAIR_INTERVALS:
            warnings.append(
                f"{name} has as few as {min(counts)} seeds, so its intervals are rough."
            )
        if len(counts) > 1:
            warnings.append(f"{name} has more seeds on some tasks. Each task still counts equally.")
    if len(scores) > 2:
        warnings.append(
            f"Each verdict may call noise better {statistics.ERROR_RATE:.1%} of the time, and "
            f"there are {len(scores) - 1}. Confirm the best agent on fresh seeds."
        )
    return warnings


def _draw(
    comparison: Comparison,
    agents: Mapping[str, AgentScores],
    scores: Mapping[str, list[Scores]],
    record: Path,
    earlier: list[Path],
) -> tuple[Path, ...]:
    """Save the pictures beside `record`, and return their paths. `earlier` may be overwritten."""
    # Matplotlib takes longer to import than a comparison without pictures takes to run.
    from qsweep.pipeline.analysis import plots

    panels = {
        TITLES[key]: {name: summary.estimates[key] for name, summary in comparison.agents.items()}
        for key in comparison.shown_statistics
    }
    figures = {
        "intervals": plots.intervals(panels, comparison.label),
        "profiles": plots.performance_profiles(scores, comparison.label, comparison.maximize),
    }
    if comparison.matchups:
        chances = {name: m.probability_of_improvement for name, m in comparison.matchups.items()}
        figures["improvement"] = plots.improvement(chances, comparison.baseline)
    for task, rows in _read_curves(agents, comparison.tasks).items():
        stem = "curves-" + re.sub(r"[^\w.-]+", "-", task)
        levels = _baseline_levels(comparison, agents, task)
        column = f"eval_{comparison.metric}"
        figures[stem] = plots.learning_curves(rows, column, title=task, baselines=levels)
    pictures = {record.with_name(f"{stem}.png"): figure for stem, figure in figures.items()}
    refuse_to_overwrite([record, *pictures], earlier)
    for path, figure in pictures.items():
        plots.save(figure, path)
    return tuple(pictures)


def _read_curves(
    agents: Mapping[str, AgentScores], tasks: list[str]
) -> dict[str, dict[str, list[dict[str, float]]]]:
    """The rows of the learning curves, by task and then by agent."""
    curves: dict[str, dict[str, list[dict[str, float]]]] = defaultdict(
        # Every agent keeps its place, and so its colour, in every picture.
        lambda: {name: [] for name in agents}
    )
    for name, agent in agents.items():
        for task, folder in agent.folders:
            if task not in tasks:
                continue
            file = outputs_of(folder).curves
            if file.is_file():
                curves[task][name] += read_curves(file)
    return curves


def _baseline_levels(
    comparison: Comparison, agents: Mapping[str, AgentScores], task: str
) -> dict[str, float]:
    """The fixed policies' scores, to draw as lines across a task's learning curves."""
    folders = [folder for agent in agents.values() for _, folder in agent.folders]
    if any(
        "evaluate.reset_options_each" in agent.conditions.get(task, {}) for agent in agents.values()
    ):
        return {}  # No curve is of the cases that those scores were earned on.
    if any(outputs_of(folder).evaluate.name != "evaluate" for folder in folders):
        return {}  # The curves are of training's conditions, and these baselines are not.
    verdicts = comparison.against_baselines.get(comparison.baseline, {}).get(task, {})
    return {name: against.iqm.value for name, against in verdicts.items()}
