"""A sweep's decision, and what its trials and its winner's diagnosis say about the next step."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.load import stored_config, with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import DEFAULT_SPACE, FITTED, SweepConfig
from qsweep.pipeline.config.space import Choices, Space, read_space
from qsweep.pipeline.diagnosis.evidence import TRIVIAL
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.sweep.axes import Dimension, coordinates, nearest
from qsweep.pipeline.sweep.default_space import with_guessed_keys
from qsweep.pipeline.sweep.points import (
    Point,
    Points,
    changes,
    describe,
    has_curves_of_the_score,
    place_of,
    task_configs,
)
from qsweep.pipeline.sweep.retest import Tested
from qsweep.pipeline.sweep.strategy import race_length, why_no_race
from qsweep.pipeline.sweep.trials import Decision, Records, Trial

MIN_TRIALS_FOR_A_TIE = 4
EDGE = 0.05
"""The share of a range, at either end, in which a winner may have been held back by the range."""
NOTABLE_COST = 1.1
"""The factor by which two costs must differ to be worth a word."""


@dataclass(frozen=True)
class Advice:
    """Advice on what to try after a finished sweep, worked out from its records."""

    records: Records

    @cached_property
    def _config(self) -> Config:
        return stored_config(self.records.params)

    @cached_property
    def _tested(self) -> Tested:
        return Tested.of(self.records)

    @cached_property
    def _space(self) -> Space:
        return Points(self._config).searched()

    @property
    def _changes(self) -> Point:
        """What the winner changes in the starting params."""
        return changes(self._tested.winner.point, self._tested.start.point)

    @property
    def why_it_ended(self) -> str:
        """A sentence on why the search ended, and on how to go on if that could help."""
        search = self._config.sweep
        trials = len(self.records.trials)
        if self.records.ending == "time":
            return "sweep.max_minutes ended the sweep early. Run the same command to go on."
        if self.records.ending == "converged":
            return f"The search ended by itself after {trials} trials, as no more were gaining."
        if self.records.ending == "used up":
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
        if self.records.ending == "converged":
            return "They are as good as any that the search could find."
        return "No trial has shown itself better than they are."

    @property
    def cheapest(self) -> Trial:
        """The cheapest trial that is as good as the winner."""
        number = self.records.cheapest
        return self.records.trials[self.records.tested[1].number if number is None else number]

    @cached_property
    def decision(self) -> Decision:
        """Whether to promote the winner, which must be better or alone in meeting a constraint."""
        tested = self._tested
        mends = tested.broken(tested.start) and not tested.broken(tested.winner)
        if tested.verdict.word == "better" or (mends and tested.has_test):
            return "promote"
        return "keep"

    @property
    def headline(self) -> str:
        """The decision, as a short sentence without its full stop."""
        if self.decision == "promote":
            return f"Promote trial {self._tested.winner.number}"
        return "Keep your params"

    @property
    def why_promote(self) -> str:
        """The reason for a promotion that the verdict does not give, or an empty string."""
        if self.decision == "keep" or self._tested.verdict.word == "better":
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
        start, winner = self.records.trials[0].value, self._winners_value
        if start is None or winner is None or sign * winner <= sign * start:
            return "The winner scores worse than the starting params."
        return "The winner was lucky on the tuning seeds, so give sweep.seeds more of them."

    @property
    def next_step(self) -> str:
        """How to act on the decision, or what could change it."""
        tested = self._tested
        if self.decision == "promote":
            return f"`qsweep promote` writes it into params.yaml. {self.why_promote}".strip()
        if not tested.winner.number:
            return self._on_the_start
        if tested.no_verdict:
            return "For a verdict, tune a sweep.metric that the searched keys do not change."
        if tested.broken(tested.winner):
            return "The winner breaks a constraint."
        if tested.verdict.word == "worse":
            return self._on_a_worse_winner
        if self.records.ending == "time":
            return "The time was too short to show that the winner is better. A further call may."
        if tested.winner.scores == tested.start.scores:
            return "The winner scored the same as the starting params on every test seed."
        return "The winner is not shown to be better. More sweep.test_seeds may settle it."

    def on_cost(self) -> list[str]:
        """Sentences on what the winner costs beside the start, and on cheaper params."""
        start, winner = self.records.tested
        sentences = []
        cost = winner.cost or 1
        if max(cost, 1 / cost) >= NOTABLE_COST:
            sentences.append(
                f"A run of the winner costs {cost:.2g} times what one of the start does."
            )
        cheapest = self.cheapest
        share = (cheapest.cost or 1) / cost
        # To be as good as a winner that has learned nothing is no merit.
        if share <= 1 / NOTABLE_COST and self._is_ahead_of(TRIVIAL):
            setting = describe(changes(cheapest.point, start.point)) or "the starting params"
            sentences.append(
                f"Trial {cheapest.number} was as good on {len(cheapest.seeds)} of the tuning seeds "
                f"for {share:.0%} of the cost, with {setting}. It is in "
                "cheapest.yaml, and has not been tested."
            )
        return sentences

    @property
    def _tie(self) -> list[Trial]:
        """The trials that have exactly one value, if they are most of those with a value."""
        complete = [trial for trial in self.records.trials if trial.value is not None]
        value, count = Counter(trial.value for trial in complete).most_common(1)[0]
        if count < max(MIN_TRIALS_FOR_A_TIE, len(complete) / 2):
            return []
        return [trial for trial in complete if trial.value == value]

    @property
    def _winners_value(self) -> float | None:
        """The winner's value on the tuning seeds."""
        return self.records.trials[self._tested.winner.number].value

    def _is_ahead_of(self, names: Collection[str] | None = None) -> bool:
        """Whether the winner's score lies above each of these baselines, or above all there are."""
        sign = self._config.sweep.sign
        return all(
            sign * against.verdict.difference.value > 0
            for verdicts in self.records.against_baselines(sign).values()
            for name, against in verdicts.items()
            if names is None or name in names
        )

    @property
    def needs_diagnosis(self) -> bool:
        """Whether the winner is not ahead of some baseline, or ties with most trials."""
        is_tied = any(trial.value == self._winners_value for trial in self._tie)
        return is_tied or not self._is_ahead_of()

    @property
    def findings(self) -> dict[str, list[Finding]]:
        """The winner's findings on each task, without advice that the search could have followed.

        The trials know more of the searched values than one diagnosis does. Any other advice
        becomes a guess, so that a sweep tests it before it reaches the params.
        """
        kept: dict[str, list[Finding]] = {}
        for task, findings in self.records.findings.items():
            for finding in findings:
                # Records of format 3 have some keys under their task.
                prefix = f"{place_of(task)}."
                to_try = {key.removeprefix(prefix): value for key, value in finding.to_try.items()}
                if not to_try:
                    kept.setdefault(task, []).append(finding)
                elif not all(self._was_searched(key, value) for key, value in to_try.items()):
                    advised = self._for_the_next_sweep(replace(finding, to_try=to_try), task)
                    kept.setdefault(task, []).append(advised)
        return kept

    def _for_the_next_sweep(self, finding: Finding, task: str) -> Finding:
        """The finding with a guess to try, or with its own keys if a sweep would refuse that.

        A sweep cannot search a key that one of its tasks sets, for example.
        """
        guesses = {"sweep.guesses": [*self._config.sweep.guesses, self._changes | finding.to_try]}
        try:
            config = with_guessed_keys(with_values(self._config, guesses))
            task_configs(config)
            points = Points(config)
            points.check(config.sweep.sampler)
            points.guesses()
        except UserError:
            own_keys = [key for key in finding.to_try if task and key not in self._space]
            return finding.set_in(dict.fromkeys(own_keys, place_of(task)))
        return replace(finding, to_try=guesses)

    def _was_searched(self, key: str, value: Any) -> bool:
        """Whether a value lies in the space, or a trial has had it."""
        if key not in self._space:
            return False
        tried = [trial.point[key] for trial in self.records.trials if key in trial.point]
        return value in tried or nearest(key, self._space[key], value) == value

    def sentences(self) -> list[str]:
        """The advice on ties, the space and the constraints, which comes before the findings."""
        return [*self._on_ties(), *self._on_edges(), *self._on_space(), *self._on_constraints()]

    def _on_ties(self) -> list[str]:
        tie = self._tie
        if not tie:
            return []
        value = tie[0].value
        assert value is not None
        opening = (
            f"{len(tie)} of {len(self.records.trials)} trials score exactly {format_score(value)}"
        )
        if value != self._winners_value:
            winners = format_score(self._winners_value or 0)
            return [f"{opening}, so the search had little to go on. The winner scores {winners}."]
        if not self._is_ahead_of(TRIVIAL):
            return [
                f"{opening}, as the winner does, and it does not beat trivial play. So the search "
                "had nothing to go on."
            ]
        winner = self._tested.winner
        sign = self._config.sweep.sign
        short = sum(sign * score < sign * value for score in winner.scores)
        if short and self._is_tested_as_tuned:
            single = sum(len(trial.seeds) == 1 for trial in tie)
            return [
                f"{opening}, as the winner does, but it falls short of that on {short} of its "
                f"{len(winner.scores)} {'test' if self.records.has_test else 'tuning'} seeds. "
                + (f"{single} of those trials had only one seed. " if single else "")
                + "More seeds may show one of them to be steadier, so list more sweep.seeds and "
                "raise the sweep's limit."
            ]
        config = self._config
        has_curves = config.train.evaluates and has_curves_of_the_score(config)
        can_tune_area = has_curves and not config.sweep.test_condition
        if self.records.ending == "converged" or config.sweep.metric != "return":
            return []
        if any(self.records.findings.values()) or not can_tune_area:
            return []
        return [
            f"{opening}, as the winner does. If that is the task's best score, set sweep.metric: "
            "auc to tell them apart by how soon they learn."
        ]

    def _on_edges(self) -> list[str]:
        """The ranges that may have held back a winner which is better."""
        is_shared = sum(trial.value == self._winners_value for trial in self.records.trials) > 2
        # A score that several trials or all test seeds share is taken for the task's best.
        if self.decision == "keep" or is_shared or len(set(self._tested.winner.scores)) == 1:
            return []
        return [
            f"The winner's {key} is at the edge of its range, so a better value may lie outside it."
            for key, value in self._changes.items()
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
        if not any(trial.is_feasible for trial in self.records.trials):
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
