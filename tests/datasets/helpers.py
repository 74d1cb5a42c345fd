from gymnasium import spaces

from qsweep.envs.actions import Actions, Layout
from qsweep.envs.vector import TeamSpec
from qsweep.pipeline.datasets.chunks import LogSchema
from qsweep.pipeline.datasets.read import read_log

PLANE, THREE = spaces.Box(-4, 4, (2,)), spaces.Discrete(3, start=1)


def team_of(observations=PLANE, actions=THREE, max_joint=None, **more):
    actions = Actions.of(actions, "the task", Layout(5, max_joint))
    return TeamSpec(1, observations, actions.names, actions, **more)


def load(name, team=None, masked=False, **more):
    return read_log(name, LogSchema(team or team_of(), masked, **more))


def as_lists(log):
    return {field: array.tolist() for field, array in log._asdict().items() if array is not None}
