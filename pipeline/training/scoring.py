"""The final score of trained weights: the one that `evaluate` reports and sweeps rank by."""

from collections.abc import Sequence

from qsweep.pipeline.training.assembly import architecture_of, arithmetic, has_torso
from qsweep.pipeline.training.evaluation import Figures, score
from qsweep.pipeline.training.job import MOST_MEMBERS_A_BATCH
from qsweep.pipeline.training.players import greedy_player
from qsweep.pipeline.training.policy import TeamWeights
from qsweep.pipeline.training.setting import Setting
from qsweep.pipeline.training.streams import FINAL_EPISODES


def final_figures(setting: Setting, policies: Sequence[TeamWeights]) -> list[Figures]:
    """For each policy, its [1, episode] figures. On one CPU thread, wherever it was trained."""
    at_once = 1 if has_torso(setting) else MOST_MEMBERS_A_BATCH
    results: list[Figures] = []
    with arithmetic(threads=1):
        for start in range(0, len(policies), at_once):
            some = policies[start : start + at_once]
            networks = {
                team: architecture_of(setting, team).build([weights[team] for weights in some])
                for team in setting.learned
            }
            players = {
                team: greedy_player(network, len(some)) for team, network in networks.items()
            }
            episodes = setting.config.evaluate.episodes
            figures = score(setting, players, len(some), episodes, FINAL_EPISODES)
            results += [
                {name: values[member : member + 1] for name, values in figures.items()}
                for member in range(len(some))
            ]
    return results
