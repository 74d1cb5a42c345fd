"""Training some trials: each of their seeds is one run."""

import math
from collections.abc import Mapping, Sequence

from qsweep.errors import QsweepError
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.runs.job import Job, RunResult
from qsweep.pipeline.runs.pruning import Thresholds, hopeless_at, metric_curve
from qsweep.pipeline.runs.runner import Runner, identify
from qsweep.pipeline.sweep.trials import SeedResult


def train_trials(
    runner: Runner, configs: Mapping[int, Config], thresholds: Thresholds
) -> dict[int, list[SeedResult]]:
    """Each trial's results, in the order of its seeds.

    A run pauses as soon as it looks hopeless by itself. Its trial is pruned only if all its seeds
    do, so paused runs of the other trials are then trained to their end.
    """
    # A sweep would otherwise keep the replay of every one of its runs.
    configs = {n: with_values(one, {"train.keep_state": False}) for n, one in configs.items()}
    results: dict[int, dict[int, RunResult]] = {number: {} for number in configs}

    def train(wanted: Sequence[tuple[int, int]], thresholds: Thresholds) -> None:
        runs = [
            identify(Job(config=configs[number], seed=seed, scored=True, thresholds=thresholds))
            for number, seed in wanted
        ]
        for (number, seed), result in zip(wanted, runner.map(runs), strict=True):
            results[number][seed] = result

    def pruned_at(number: int) -> int | None:
        config, own = configs[number], results[number].values()
        known_until = min((one.step for one in own if one.status == "paused"), default=math.inf)
        curves = [metric_curve(config, one.curve) for one in own]
        return hopeless_at(config, thresholds, curves, known_until)

    train([(n, seed) for n, config in configs.items() for seed in config.train.seeds], thresholds)
    unpruned = [number for number in configs if not pruned_at(number)]
    train([(n, s) for n in unpruned for s, one in results[n].items() if one.status == "paused"], [])
    return {
        number: [_seed_result(config, *own, pruned_at(number)) for own in results[number].items()]
        for number, config in configs.items()
    }


def _seed_result(config: Config, seed: int, result: RunResult, pruned_at: int | None) -> SeedResult:
    curve, metric = metric_curve(config, result.curve), config.sweep.metric
    if pruned_at:
        # A seed may have gone further than its trial, which must not show.
        return SeedResult(seed, "pruned", None, [point for point in curve if point[0] <= pruned_at])
    score = (result.scores or {}).get(metric, math.nan)
    if not math.isfinite(score):
        raise QsweepError(f"{config.env.id} gave no finite {metric} to tune on.")
    return SeedResult(seed, "finished" if result.policy else "diverged", score, curve)
