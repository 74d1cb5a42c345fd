"""What a sweep's trials and its winner's diagnosis say about the next step."""

from collections import Counter
from dataclasses import dataclass

from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.load import stored_config
from qsweep.pipeline.config.schema import CONSTANT, RANDOM, Config
from qsweep.pipeline.sweep.points import has_curves_of_the_score, place_of
from qsweep.pipeline.sweep.trials import Records

MIN_TRIALS_FOR_A_TIE = 4


@dataclass(frozen=True)
class Advice:
    """Advice on what to try after a finished sweep, worked out from its records."""

    records: Records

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
        sign = stored_config(self.records.params).sweep.sign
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
        config = stored_config(self.records.params)
        sentences = self._sentences_on_tie(config)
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

    def _sentences_on_tie(self, config: Config) -> list[str]:
        tie = self.tie
        if tie is None:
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
