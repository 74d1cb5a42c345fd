"""Building a run's networks and agents from its config."""

from qsweep.errors import UserError
from qsweep.models.agents import agent_for
from qsweep.models.agents.base import Agent
from qsweep.models.architecture import Architecture
from qsweep.models.batches import Log, Weights
from qsweep.models.dqn import DQN
from qsweep.models.exploration import Explorer
from qsweep.pipeline.config.write import inline
from qsweep.pipeline.task.devices import training_backend
from qsweep.pipeline.task.policies import policy_for
from qsweep.pipeline.task.streams import Streams, stream
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.user_code.functions import exploration_of, user_code_of


def warm_start_weights(task: Task, team: str, seed: int) -> Weights:
    """The team's weights in the file that `train.warm_start` names, or none if it is not set."""
    if task.config.train.warm_start is None:
        return {}
    path = task.config.train.warm_start.replace("{seed}", str(seed))
    policy = policy_for(path, task, team)
    architecture = task.architectures[team]
    stored = _meaning_of_weights(policy.architecture)
    current = _meaning_of_weights(architecture)
    changed = [f"{key}: {value}" for key, value in stored.items() if value != current[key]]
    if changed:
        raise UserError(
            f"train.warm_start: {path} was trained with {' and '.join(changed)}. Its weights "
            "depend on that, so give the same."
        )
    if not policy.fits(DQN(architecture)):
        raise UserError(
            f"train.warm_start: the network in {path} is not the one that model describes."
        )
    return policy.weights


def _meaning_of_weights(architecture: Architecture) -> dict[str, str]:
    """The params that change what weights mean, mostly without changing their shapes."""
    model = architecture.config
    reward_scale = "auto" if architecture.scales_rewards else "a number, or with clipped rewards"
    return {
        "env.scale_observations": "auto" if architecture.task.standardised else "true or false",
        "agent.reward_scale": reward_scale,
        "model.layer_norm": inline(model.layer_norm),
        "model.dueling": inline(model.dueling),
        "model.torso": "rows" if architecture.task.table else "none, or any but rows",
        "model.history": inline(model.history_steps),
        "model.ordered_actions": inline(bool(architecture.task.ordered_parts)),
    }


def make_agent(task: Task, team: str, seed: int, streams: Streams, log: Log | None = None) -> Agent:
    """Build a team's agent, with new weights or those of a warm start.

    Args:
        streams: The run's random streams.
        log: The episodes of `train.logs`, if there are any.
    """
    backend = training_backend(task, team)
    config = task.agent
    team_streams = streams.of(team)
    network = backend.make_network(task.architectures[team])
    weights = warm_start_weights(task, team, seed)
    generator = stream(seed, f"{team}/init")
    network = network.load_weights(weights) if weights else network.initialise(generator)
    user_code = user_code_of(network, config, team_streams)
    has_offline_updates = task.config.train.offline_updates > 0
    learner = backend.make_learner(network, config, team_streams, user_code, has_offline_updates)
    learner.start_from(weights, generator)
    envs = task.config.env.num_envs
    capacity = task.replay_capacity
    return agent_for(learner, config, envs, team_streams, capacity, log)


def make_explorer(task: Task, team: str, network: DQN, streams: Streams) -> Explorer:
    """Build the explorer that chooses a team's actions in training."""
    rule = exploration_of(task.agent, streams.of(team))
    return Explorer(network, task.agent, task.config.env.num_envs, streams.of(team), rule)
