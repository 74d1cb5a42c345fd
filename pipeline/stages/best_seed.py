"""Choosing the seed to ship, where all seeds have played the same cases."""

from collections.abc import Mapping
from dataclasses import dataclass

from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.stages.scores import Scores
from qsweep.shell import command_line


@dataclass(frozen=True)
class BestSeed:
    """The seed with the highest return on a list of cases."""

    seed: int
    summary: str
    """Some sentences on what it scored, and on how far that can be trusted."""
    command: str
    """The command that exports its policy."""


def find_best_seed(main: Scores, by_condition: Mapping[str, Scores]) -> BestSeed | None:
    """The best finished seed on the first list of cases, or None if no scores are of a list.

    Only one list chooses, so that the other conditions can test the choice.
    """
    by_name = {"": main, **by_condition}
    chooser = next((name for name, scores in by_name.items() if scores.trained.task.cases), None)
    if chooser is None:
        return None
    chosen_on = by_name[chooser]
    returns = {seed: chosen_on.returns[seed] for seed in chosen_on.played}
    seed = max(returns, key=returns.__getitem__)
    cases = f"the cases of the condition {chooser}" if chooser else "the cases"
    ties = sum(score == returns[seed] for score in returns.values())
    rank = "is best" if ties == 1 else f"is one of {ties} that tie for best"
    if len(returns) == 1:
        rank = "is the only one with a policy to score"
    sentences = [f"Seed {seed} {rank} on {cases}, with a return of {format_score(returns[seed])}."]
    if len(returns) > 1:
        sentences.append("The best of several is optimistic, unless it is checked on another list.")
    for name, scores in by_condition.items():
        if name != chooser:
            score = format_score(scores.returns[seed])
            sentences.append(f"Under the condition {name}, it scores {score}.")
    trained = main.trained
    words = ["qsweep", "export", trained.outputs.policy(seed).as_posix()]
    torso = trained.task.config.model.torso
    if ":" in torso:
        words += ["--torso", torso]
    if len(trained.task.learned) > 1:
        words += ["--team", trained.task.learned[0]]
    return BestSeed(seed=seed, summary=" ".join(sentences), command=command_line(*words))
