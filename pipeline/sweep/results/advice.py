"""What a sweep's trials and its winner's diagnosis say about the next step."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.load import stored_config
from qsweep.pipeline.config.schema import CONSTANT, RANDOM, Config
from qsweep.pipeline.config.search_schema import DEFAULT_SPACE, FITTED, SweepConfig
from qsweep.pipeline.sweep.points import changes, describe, has_curves_of_the_score, place_of
from qsweep.pipeline.sweep.retest import Tested
from qsweep.pipeline.sweep.strategy import race_length, why_no_race
from qsweep.pipeline.sweep.trials import Records, Trial

MIN_TRIALS_FOR_A_TIE = 4
NOTABLE_COST = 1.1
"""The factor by which two costs must differ to be worth a word."""


@dataclass(frozen=True)
class Advice:
    """Advice on what to try after a finished sweep, worked out from its records."""

    records: Records

    @cached_property
    def _config(self) -> Config:
        return stored_config(self.records.params)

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
    def on_the_start(self) -> str:
        """What it means that the starting params have won."""
        if self.records.ending == "converged":
            return "The starting params are as good as any that the search could find."
        return "No trial has shown itself better than the starting params."

    @property
    def cheapest(self) -> Trial:
        """The cheapest trial that is as good as the winner."""
        number = self.records.cheapest
        return self.records.trials[self.records.tested[1].number if number is None else number]

    @property
    def is_worth_promoting(self) -> bool:
        """Whether the winner is better, or only it meets the constraints."""
        tested = Tested.of(self.records)
        mends = tested.broken(tested.start) and not tested.broken(tested.winner)
        return tested.verdict.word == "better" or bool(mends and tested.has_test)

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
        if (share := (cheapest.cost or 1) / cost) <= 1 / NOTABLE_COST:
            setting = describe(changes(cheapest.point, start.point)) or "the starting params"
            sentences.append(
                f"Trial {cheapest.number} was as good on the tuning seeds for {share:.0%} of the "
                f"cost, with {setting}. It is in "
                "cheapest.yaml, and has not been tested."
            )
        return sentences

    @property
    def tie(self) -> tuple[float, int] | None:
        """The value that most trials have exactly, if there is one, and how many have it."""
        values = Counter(trial.value for trial in self.records.trials if trial.value is not None)
        value, count = values.most_common(1)[0]
        if count >= max(MIN_TRIALS_FOR_A_TIE, values.total() / 2):
            return value, count
        return None

    @property
    def has_learned_nothing(self) -> bool:
        """Whether the winner fails to beat random play or a constant action on some task."""
        sign = self._config.sweep.sign
        return any(
            sign * against.verdict.difference.value <= 0
            for verdicts in self.records.against_baselines(sign).values()
            for name, against in verdicts.items()
            if name in (RANDOM, CONSTANT)
        )

    @property
    def is_at_the_top(self) -> bool:
        """Whether the winner seems to have the task's best score, so no range holds it back.

        The sign of that is a tie with at least two other trials, or among all its test seeds.
        """
        winner = self.records.tested[1]
        value = self.records.trials[winner.number].value
        is_shared = sum(trial.value == value for trial in self.records.trials) > 2
        test_seeds_tie = len(winner.scores) > 1 and len(set(winner.scores)) == 1
        return is_shared or test_seeds_tie

    def sentences(self) -> list[str]:
        """The advice on ties and on failures to learn, which is shown before the findings."""
        config = self._config
        sentences = self._sentences_on_tie(config) + self._sentences_on_space(config)
        tested = Tested.of(self.records)
        if not any(trial.is_feasible for trial in self.records.trials):
            sentences.append(
                "No trial met the constraints, so the winner is the one that came nearest. Loosen "
                "them, or search a key that bears on them, such as a penalty in env.kwargs."
            )
        elif tested.broken(tested.winner):
            sentences.append(
                "The winner met the constraints only on the tuning seeds. Tighten them for a "
                "margin, or raise evaluate.episodes."
            )
        keys_to_try = dict.fromkeys(
            key.removeprefix(f"{place_of(task)}.")
            for task, findings in self.records.findings.items()
            for finding in findings
            for key in finding.to_try
        )
        if missing := [key for key in keys_to_try if key not in config.sweep.space]:
            sentences.append(
                f"The search leaves out {', '.join(missing)}. Add that to sweep.space, or set it "
                "as the winner's diagnosis advises."
            )
        return sentences

    def _sentences_on_space(self, config: Config) -> list[str]:
        """How to take the default space, if this one is the default's without its `auto` keys."""
        usual = {key for key, entry in DEFAULT_SPACE.items() if entry != FITTED}
        if config.sweep.space.keys() != usual or config.sweep.tasks or why_no_race(config):
            return []
        return [
            "The default space also has the steps, the width, the updates, history, novelty and "
            "the bins. To search it, delete sweep.space and sweep.trials from your params."
        ]

    def _sentences_on_tie(self, config: Config) -> list[str]:
        tie = self.tie
        # A race that has ended by itself has taken the tie for the task's best score.
        if tie is None or self.records.ending == "converged":
            return []
        value, count = tie
        opening = (
            f"{count} of {len(self.records.trials)} trials score exactly {format_score(value)}"
        )
        winner = self.records.trials[self.records.tested[1].number]
        if value != winner.value:
            return [
                f"{opening}, below the winner, and so probably learned nothing. "
                "Narrow the ranges around the winner."
            ]
        sentences = [f"{opening}, as the winner does, so more seeds will not part them."]
        has_findings = any(self.records.findings.values())
        can_tune_area = not config.train.is_offline and has_curves_of_the_score(config)
        if not has_findings and can_tune_area and config.sweep.metric == "return":
            sentences.append(
                "Nothing is wrong with the winner, so that may be the task's best score. To tell "
                "the trials apart by how soon they learn, set sweep.metric: auc."
            )
        return sentences
