"""What the terminal says of a finished sweep."""

import logging

from qsweep.pipeline.analysis.baselines import baseline_table
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep.points import describe
from qsweep.pipeline.sweep.results.advice import Advice
from qsweep.pipeline.sweep.results.outcome import Outcome
from qsweep.pipeline.sweep.trials import SweepResult

logger = logging.getLogger("qsweep")


def announce(outcome: Outcome, result: SweepResult, outputs: Outputs) -> None:
    """Log the scores, the verdict, the advice, where the files are and the decision."""
    tested = outcome.tested
    advice = Advice(outcome)
    logger.info("%s", advice.why_it_ended)
    seeds = f"{len(tested.winner.seeds)} {'test' if tested.has_test else 'tuning'} seeds"
    scores = f"IQM {tested.search.scored_as} on {seeds}"
    if result.winner:
        logger.info("Trial %d won, with %s.", result.winner, describe(outcome.changes))
        logger.info("%s: %s, and %s for the start.", scores, result.score, result.start_score)
        verdict = result.verdict
        logger.info(
            "Verdict: %s. The difference is %s. %s",
            verdict.word,
            verdict.difference,
            verdict.reason,
        )
    else:
        logger.info("The starting params won.")
        logger.info("%s: %s.", scores, result.score)
    for judgement in tested.judgements(tested.winner):
        logger.info("Constraint %s.", judgement)
    for task, verdicts in result.baselines.items():
        heading = f"On {task}:\n" if task else ""
        logger.info("%s%s", heading, baseline_table(verdicts, f"Trial {result.winner}"))
    for sentence in [*advice.on_cost(), *result.advice]:
        logger.info("%s", sentence)
    logger.info("See %s. The winner's policies are in %s.", result.report, outputs.winner)
    logger.info("%s. %s", outcome.headline, advice.next_step)
