"""Building a run's networks and agents from its config."""

from pathlib import Path

from qsweep.errors import UserError
from qsweep.models.agents import agent_for
from qsweep.models.agents.base import Agent
from qsweep.models.architecture import Architecture
from qsweep.models.backend import Backend
from qsweep.models.dqn import DQN
from qsweep.pipeline.config.schema import LEARNED, RANDOM, SCRIPTED, Config
from qsweep.pipeline.config.write import inline
from qsweep.pipeline.training import arithmetic
from qsweep.pipeline.training.own_functions import own_functions
from qsweep.pipeline.training.policy import StoredPolicy, read_policy
from qsweep.pipeline.training.streams import Streams, stream
from qsweep.pipeline.training.task import Task


def replay_capacity(config: Config) -> int:
    return min(config.agent.replay_steps, config.train.total_steps or config.agent.replay_steps)


def training_backend(task: Task, team: str) -> Backend:
    architecture, config = task.architectures[team], task.config.train
    device = arithmetic.choose_device(architecture, config)
    return arithmetic.choose_backend(architecture, config, device)


def training_device(task: Task) -> str:
    devices = {training_backend(task, team).device for team in task.learned}
    return "cuda" if "cuda" in devices else "cpu"


def starting_network(task: Task, team: str, seed: int) -> DQN:
    network = training_backend(task, team).make_network(task.architectures[team])
    if task.config.train.warm_start is None:
        return network.initialise(stream(seed, f"{team}/init"))
    path = task.config.train.warm_start.replace("{seed}", str(seed))
    policy = policy_for(path, task, team)
    then, now = _meaning_of_weights(policy.architecture), _meaning_of_weights(network.architecture)
    if changed := [f"{key}: {value}" for key, value in then.items() if value != now[key]]:
        raise UserError(
            f"train.warm_start: {path} was trained with {' and '.join(changed)}. Its weights "
            "depend on that, so give the same."
        )
    if {name: array.shape for name, array in policy.weights.items()} != network.shapes():
        raise UserError(
            f"train.warm_start: the network in {path} is not the one that model describes."
        )
    return network.load_weights(policy.weights)


def _meaning_of_weights(architecture: Architecture) -> dict[str, str]:
    """The params that change what weights mean, mostly without changing their shapes."""
    model = architecture.config
    return {
        "env.scale_observations": "auto" if architecture.task.standardised else "true or false",
        "agent.reward_scale": "auto"
        if architecture.scales_rewards
        else "a number, or with clipped rewards",
        "model.layer_norm": inline(model.layer_norm),
        "model.dueling": inline(model.dueling),
    }


def make_agent(task: Task, team: str, seed: int, streams: Streams) -> Agent:
    config, network = task.config, starting_network(task, team, seed)
    own = {
        kind: make(f"agent.{kind}", name, kwargs, streams(f"{team}/{kind}"))
        for kind, (make, name, kwargs) in own_functions(config.agent).items()
    }
    learner = training_backend(task, team).make_learner(network, config.agent, own.get("objective"))
    arguments = (learner, task.agent, config.env.num_envs, lambda name: streams(f"{team}/{name}"))
    agent = agent_for(*arguments, replay_capacity(config))
    agent.exploration = own.get("exploration")
    return agent


def policy_for(source: str | Path | bytes, task: Task, team: str) -> StoredPolicy:
    """One team's part of a policy file, refused unless it is for this environment."""
    config, about = task.config, task.spec.teams[team]
    policy = read_policy(
        source, task.learned[0] if task.spec.turn_based else team, config.model.torso
    )
    if policy.env_id != config.env.id:
        raise UserError(f"{policy.name} is a policy for {policy.env_id}, not for {config.env.id}.")
    same_actions = policy.architecture.task.actions == len(about.action_names)
    if not (same_actions and policy.encoder.is_like(about.encoder)):
        raise UserError(
            f"{policy.name} is a policy for {policy.env_id} with other observations or actions: "
            "check env.kwargs, env.wrappers, env.atari and env.scale_observations."
        )
    return policy


def load_network(source: str | Path | bytes, task: Task, team: str) -> DQN:
    """A policy's network, to act with on the CPU."""
    policy = policy_for(source, task, team)
    backend = arithmetic.choose_backend(policy.architecture, task.config.train)
    return policy.load_into(backend.make_network(policy.architecture))


def why_not_portable(task: Task) -> list[str]:
    """The reasons, if any, why another kind of CPU may give this task's runs other bits."""
    reasons = [task.env.why_not_portable] if task.env.why_not_portable else []
    for kind, (_, name, _) in own_functions(task.config.agent).items():
        reasons.append(f"the {kind} {name} is a user's code")
    for team, player in task.players.items():
        if player == LEARNED:
            architecture, backend = task.architectures[team], training_backend(task, team)
        elif player not in (RANDOM, SCRIPTED):
            architecture = policy_for(player, task, team).architecture
            backend = arithmetic.choose_backend(architecture, task.config.train)
        else:
            continue
        reasons += arithmetic.why_not_portable(architecture, backend)
    return list(dict.fromkeys(reasons))
