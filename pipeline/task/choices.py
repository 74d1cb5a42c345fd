from typing import Any
from qsweep.envs.spaces import table_spans
Choices = dict[str, Any]
def has_table(team):
    rows = team.actions.choices
    return bool(rows and not team.encoder.pixels and table_spans(team.observation_space, rows))
def choose(config, env, learned):
    return {}
