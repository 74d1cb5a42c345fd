"""What a sweep's trials and its winner's diagnosis say about the next step."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.search_schema import DEFAULT_SPACE, FITTED, SweepConfig
from qsweep.pipeline.config.space import Choices, read_space
from qsweep.pipeline.diagnosis.evidence import TRIVIAL
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.sweep.axes import Dimension, coordinates, nearest
from qsweep.pipeline.sweep.checks import check_params
from qsweep.pipeline.sweep.default_space import with_guessed_keys
from qsweep.pipeline.sweep.points import (
    Points,
    changes,
    describe,
    has_curves_of_the_score,
    place_of,
)
from qsweep.pipeline.sweep.results.outcome import Outcome
from qsweep.pipeline.sweep.strategy import race_length, why_no_race
from qsweep.pipeline.sweep.trials import Trial

MIN_TRIALS_FOR_A_TIE = 4
EDGE = 0.05
"""The share of a range, at either end, in which a winner may have been held back by the range."""
NOTABLE_COST = 1.1
"""The factor by which two costs must differ to be worth a word."""


class Advice:
    """The sentences that say what a finished sweep means, and what to try after it."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._records = outcome.records
        self._config = outcome.config
        self._tested = outcome.tested
        self._space = Points(outcome.config).searched()

    @property
    def why_it_ended(self) -> str:
        """A sentence on why the search ended, and on how to go on if that could help."""
        search = self._config.sweep
        trials = len(self._records.trials)
        if self._records.ending == "time":
            return "sweep.max_minutes ended the sweep early. Run the same command to go on."
        if self._records.ending == "converged":
            return f"The search ended by itself after {trials} trials, as no more were gaining."
        if self._records.ending == "used up":
            return f"The space is used up after {trials} trials, as none is trained twice."
        keys = " and ".join(f"sweep.{name}" for name in self._limits(search))
        return f"The search reached its limit after {trials} trials. To go on, raise {keys}."

    def _limits(self, search: SweepConfig) -> list[str]:
        """The keys of `sweep` that limit this search."""
        if why_no_race(self._config):
            return ["trials"]
        if not (search.budget or search.trials):
            return ["max_cost"]
        on_runs = "budget" if search.budget else "trials"
        # A limit on the cost that equals the number of runs has followed from that number.
        return (
            [on_runs] if search.max_cost in (None, race_length(search)) else ["max_cost", on_runs]
        )

    @property
    def _on_the_start(self) -> str:
        """What it means that the starting params have won."""
        if self._records.ending == "converged":
            return "They are as good as any that the search could find."
        return "No trial has shown itself better than they are."

    @property
    def why_promote(self) -> str:
        """The reason for a promotion that the verdict does not give, or an empty string."""
        if self._outcome.decision == "keep" or self._tested.verdict.word == "better":
            return ""
        return "Only the starting params break a constraint, which counts before the score."

    @property
    def _is_tested_as_tuned(self) -> bool:
        """Whether the test's scores are of the same condition as the trials' values."""
        return self._tested.search.condition == self._config.sweep.condition

    @property
    def _on_a_worse_winner(self) -> str:
        """What it means that the winner scores worse than the start on the test seeds."""
        if not self._is_tested_as_tuned:
            condition = self._tested.search.condition or "the params' own evaluation"
            return f"The winner scores worse under {condition}, which it was not tuned on."
        sign = self._config.sweep.sign
        start = self._records.trials[0].value
        winner = self._outcome.winners_value
        if start is None or winner is None or sign * winner <= sign * start:
            return "The winner scores worse than the starting params."
        return "The winner was lucky on the tuning seeds, so give sweep.seeds more of them."

    @property
    def next_step(self) -> str:
        """How to act on the decision, or what could change it."""
        tested = self._tested
        if self._outcome.decision == "promote":
            return f"`qsweep promote` writes it into params.yaml. {self.why_promote}".strip()
        if not tested.winner.number:
            return self._on_the_start
        if tested.no_verdict:
            return "For a verdict, tune a sweep.metric that the searched keys do not change."
        if tested.broken(tested.winner):
            return "The winner breaks a constraint."
        if tested.verdict.word == "worse":
            return self._on_a_worse_winner
        if self._records.ending == "time":
            return "The time was too short to show that the winner is better. A further call may."
        if tested.winner.scores == tested.start.scores:
            return "The winner scored the same as the starting params on every test seed."
        return "The winner is not shown to be better. More sweep.test_seeds may settle it."

    def on_cost(self) -> list[str]:
        """Sentences on what the winner costs beside the start, and on cheaper params."""
        start, winner = self._records.tested
        sentences = []
        cost = winner.cost or 1
        if max(cost, 1 / cost) >= NOTABLE_COST:
            sentences.append(
                f"A run of the winner costs {cost:.2g} times what one of the start does."
            )
        cheapest = self._outcome.cheapest
        share = (cheapest.cost or 1) / cost
        # To be as good as a winner that has learned nothing is no merit.
        if share <= 1 / NOTABLE_COST and self._outcome.is_ahead_of(TRIVIAL):
            setting = describe(changes(cheapest.point, start.point)) or "the starting params"
            sentences.append(
                f"Trial {cheapest.number} was as good on {len(cheapest.seeds)} of the tuning seeds "
                f"for {share:.0%} of the cost, with {setting}. It is in "
                "cheapest.yaml, and has not been tested."
            )
        return sentences

    @cached_property
    def _tie(self) -> list[Trial]:
        """The trials that have exactly one value, if they are most of those with a value."""
        complete = [trial for trial in self._records.trials if trial.value is not None]
        value, count = Counter(trial.value for trial in complete).most_common(1)[0]
        if count < max(MIN_TRIALS_FOR_A_TIE, len(complete) / 2):
            return []
        return [trial for trial in complete if trial.value == value]

    @property
    def needs_diagnosis(self) -> bool:
        """Whether the winner is not ahead of some baseline, or ties with most trials."""
        is_tied = any(trial.value == self._outcome.winners_value for trial in self._tie)
        return is_tied or not self._outcome.is_ahead_of()

    @cached_property
    def findings(self) -> dict[str, list[Finding]]:
        """The winner's findings on each task, without advice that the search could have followed.

        The trials know more of the searched values than one diagnosis does. Any other advice
        becomes a guess, so that a sweep tests it before it reaches the params.
        """
        kept: dict[str, list[Finding]] = {}
        for task, findings in self._records.findings.items():
            for finding in findings:
                to_try = finding.to_try
                if not to_try:
                    kept.setdefault(task, []).append(finding)
                elif not all(self._was_searched(key, value) for key, value in to_try.items()):
                    kept.setdefault(task, []).append(self._for_the_next_sweep(finding, task))
        return kept

    def _for_the_next_sweep(self, finding: Finding, task: str) -> Finding:
        """The finding with a guess to try, or with its own keys if a sweep would refuse that.

        A sweep cannot search a key that one of its tasks sets, for example.
        """
        guess = self._outcome.changes | finding.to_try
        guesses = {"sweep.guesses": [*self._config.sweep.guesses, guess]}
        try:
            config = with_guessed_keys(with_values(self._config, guesses))
            check_params(config)
            Points(config).guesses()
        except UserError:
            own_keys = [key for key in finding.to_try if task and key not in self._space]
            return finding.set_in(dict.fromkeys(own_keys, place_of(task)))
        return replace(finding, to_try=guesses)

    def _was_searched(self, key: str, value: Any) -> bool:
        """Whether a value lies in the space, or a trial has had it."""
        if key not in self._space:
            return False
        tried = [trial.point[key] for trial in self._records.trials if key in trial.point]
        return value in tried or nearest(key, self._space[key], value) == value

    def sentences(self) -> list[str]:
        """The advice on ties, the space and the constraints, which comes before the findings."""
        return [*self._on_ties(), *self._on_edges(), *self._on_space(), *self._on_constraints()]

    def _on_ties(self) -> list[str]:
        """What it means that most trials have exactly one value, if they have."""
        if not self._tie:
            return []
        value = self._tie[0].value or 0
        trials = len(self._records.trials)
        opening = f"{len(self._tie)} of {trials} trials score exactly {format_score(value)}"
        if value != self._outcome.winners_value:
            winners = format_score(self._outcome.winners_value or 0)
            return [f"{opening}, so the search had little to go on. The winner scores {winners}."]
        opening += ", as the winner does"
        if not self._outcome.is_ahead_of(TRIVIAL):
            return [
                f"{opening}, and it does not beat trivial play. So the search had nothing to go on."
            ]
        if unsteady := self._on_seeds_below(value):
            return [f"{opening}, but {unsteady}"]
        if self._may_gain_from_the_area:
            return [
                f"{opening}. If that is the task's best score, set sweep.metric: auc to tell them "
                "apart by how soon they learn."
            ]
        return []

    def _on_seeds_below(self, value: float) -> str:
        """What it means that some of the winner's seeds miss the tied value, if any do."""
        scores = self._tested.winner.scores
        sign = self._config.sweep.sign
        short = sum(sign * score < sign * value for score in scores)
        if not (short and self._is_tested_as_tuned):
            return ""
        kind = "test" if self._records.has_test else "tuning"
        text = f"it falls short of that on {short} of its {len(scores)} {kind} seeds. "
        if single := sum(len(trial.seeds) == 1 for trial in self._tie):
            text += f"{single} of those trials had only one seed. "
        return (
            f"{text}More seeds may show one of them to be steadier, so list more sweep.seeds and "
            "raise the sweep's limit."
        )

    @property
    def _may_gain_from_the_area(self) -> bool:
        """Whether the area under the curve can be tuned, and nothing else explains the tie."""
        config = self._config
        if self._records.ending == "converged" or any(self._records.findings.values()):
            return False
        has_curves = config.train.evaluates and has_curves_of_the_score(config)
        return has_curves and config.sweep.metric == "return" and not config.sweep.test_condition

    def _on_edges(self) -> list[str]:
        """The ranges that may have held back a winner which is better."""
        is_shared = (
            sum(trial.value == self._outcome.winners_value for trial in self._records.trials) > 2
        )
        # A score that several trials or all test seeds share is taken for the task's best.
        if (
            self._outcome.decision == "keep"
            or is_shared
            or len(set(self._tested.winner.scores)) == 1
        ):
            return []
        return [
            f"The winner's {key} is at the edge of its range, so a better value may lie outside it."
            for key, value in self._outcome.changes.items()
            if key in self._space and _is_at_edge(key, self._space[key], value)
        ]

    def _on_space(self) -> list[str]:
        """How to take the default space, if this one is the default's without its `auto` keys."""
        config = self._config
        usual = {key for key, entry in DEFAULT_SPACE.items() if entry != FITTED}
        if config.sweep.space.keys() != usual or config.sweep.tasks or why_no_race(config):
            return []
        return [
            "The default space also has the steps, the width, the updates, history, novelty and "
            "the bins. To search it, delete sweep.space and sweep.trials from your params."
        ]

    def _on_constraints(self) -> list[str]:
        if not any(trial.is_feasible for trial in self._records.trials):
            return [
                "No trial met the constraints, so the winner is the one that came nearest. Loosen "
                "them, or search a key that bears on them, such as a penalty in env.kwargs."
            ]
        if self._tested.broken(self._tested.winner):
            return [
                "The winner met the constraints only on the tuning seeds. Tighten them for a "
                "margin, or raise evaluate.episodes."
            ]
        return []


def _is_at_edge(key: str, dimension: Dimension, value: Any) -> bool:
    """Whether a value is near an end of its key's range that could be moved further out."""
    if isinstance(dimension, Choices):
        return False
    (place,) = coordinates(key, dimension, value)
    # A guess may lie outside the range.
    if not 0 <= min(place, 1 - place) <= EDGE:
        return False
    step = dimension.step or 1e-9
    beyond = dimension.low - step if place < 0.5 else dimension.high + step
    try:
        read_space({key: {"choices": [beyond]}})
    except UserError:
        return False  # The key allows nothing beyond that end.
    return True
