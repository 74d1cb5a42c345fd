"""What a sweep's trials and its winner's diagnosis say about the next step."""

from collections import Counter
from dataclasses import dataclass

from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.load import stored_config
from qsweep.pipeline.config.schema import CONSTANT, RANDOM
from qsweep.pipeline.sweep.points import has_curves_of_the_score, place_of
from qsweep.pipeline.sweep.trials import Records

MIN_TRIALS_FOR_A_TIE = 4


@dataclass(frozen=True)
class Advice:
    records: Records

    @property
    def tie(self) -> tuple[float, int] | None:
        """The value that most trials have exactly, if there is one, and how many have it."""
        values = Counter(trial.value for trial in self.records.trials if trial.value is not None)
        value, count = values.most_common(1)[0]
        return (value, count) if count >= max(MIN_TRIALS_FOR_A_TIE, values.total() / 2) else None

    @property
    def has_learned_nothing(self) -> bool:
        """On some task, the winner is not above random play or a constant action."""
        sign = stored_config(self.records.params).sweep.sign
        return any(
            sign * found.verdict.difference.value <= 0
            for verdicts in self.records.against_baselines(sign).values()
            for name, found in verdicts.items()
            if name in (RANDOM, CONSTANT)
        )

    @property
    def is_at_the_top(self) -> bool:
        """Other trials or all its test seeds tie with the winner, so no range holds it back."""
        winner = self.records.tested[1]
        value = self.records.trials[winner.number].value
        is_shared = sum(trial.value == value for trial in self.records.trials) > 2
        return is_shared or (len(winner.scores) > 1 and len(set(winner.scores)) == 1)

    def sentences(self) -> list[str]:
        """Those that go before the findings. They are for ties, and for failures to learn."""
        said, config = [], stored_config(self.records.params)
        search = config.sweep
        has_area = not config.train.is_offline and has_curves_of_the_score(config)
        findings = [finding for found in self.records.findings.values() for finding in found]
        winner = self.records.trials[self.records.tested[1].number]
        if (tie := self.tie) and tie[0] != winner.value:
            said.append(
                f"{tie[1]} of {len(self.records.trials)} trials score exactly "
                f"{format_score(tie[0])}, below the winner, and so probably learned nothing. "
                "Narrow the ranges around the "
                "winner."
            )
        elif tie:
            said.append(
                f"{tie[1]} of {len(self.records.trials)} trials score exactly "
                f"{format_score(tie[0])}, as the winner does, so more seeds will not part them."
            )
        if (
            tie
            and tie[0] == winner.value
            and not findings
            and has_area
            and search.metric == "return"
        ):
            said.append(
                "Nothing is wrong with the winner, so that may be the task's best score. To tell "
                "the trials apart by how soon they learn, set sweep.metric: auc."
            )
        keys = dict.fromkeys(
            key.removeprefix(f"{place_of(task)}.")
            for task, found in self.records.findings.items()
            for finding in found
            for key in finding.to_try
        )
        if missing := [key for key in keys if key not in search.space]:
            said.append(
                f"The search leaves out {', '.join(missing)}. Add that to sweep.space, or set it "
                "as the winner's diagnosis advises."
            )
        return said
