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
    """`capacity` is that of its replay, if it has one."""
    is_recurrent, arguments = learner.online.gru is not None, (learner, config, envs, streams)
    if log:
        return LogAgent(*arguments, capacity, log)
    if config.learner == "online":
        return (RecurrentOnlineAgent if is_recurrent else OnlineAgent)(*arguments)
    return (SequenceAgent if is_recurrent else ReplayAgent)(*arguments, capacity)
