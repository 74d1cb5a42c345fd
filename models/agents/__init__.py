"""Agents take collected steps and feed the learner, with replay or without it."""

from qsweep.models.agents.base import Agent
from qsweep.models.agents.with_logs import LogAgent
from qsweep.models.agents.with_replay import ReplayAgent, SequenceAgent
from qsweep.models.agents.without_replay import OnlineAgent, RecurrentOnlineAgent
from qsweep.models.batches import Log, Streams
from qsweep.models.config import AgentConfig
from qsweep.models.learner import Learner


def agent_for(
    learner: Learner,
    config: AgentConfig,
    envs: int,
    streams: Streams,
    capacity: int,
    log: Log | None = None,
) -> Agent:
    """The kind of agent that suits the config and the learner's network.

    Args:
        envs: How many environments it is given steps of.
        capacity: How many steps its replay holds, if it has one.
        log: Logged episodes to learn from as well.
    """
    is_recurrent = learner.online.gru is not None
    if log:
        return LogAgent(learner, config, envs, streams, capacity, log)
    if config.learner == "online":
        online_class = RecurrentOnlineAgent if is_recurrent else OnlineAgent
        return online_class(learner, config, envs, streams)
    replay_class = SequenceAgent if is_recurrent else ReplayAgent
    return replay_class(learner, config, envs, streams, capacity)
