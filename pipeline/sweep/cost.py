"""What a run costs, counted in multiply-adds, since a clock would differ between machines."""

from qsweep.models.architecture import Architecture
from qsweep.pipeline.task.task import Task

COMPILED_STEP = 200_000
"""The multiply-adds that take as long as a step of one of qsweep's own environments."""
PYTHON_STEP = 2_000_000
"""The multiply-adds that take as long as a step of a simple environment in Python."""
STEPS_BESIDES_TRAINING = 10_000
"""The steps that stand for starting a run and scoring its policy."""
PASSES_IN_AN_UPDATE = 4
"""The target's forward pass, the network's own, and a backward pass that counts twice."""
USES_OF_A_TORSOS_WEIGHT = 100
"""About how many places of an image a convolution applies each weight to."""
USUAL_EPISODE = 200
"""The steps of an episode, where a budget in episodes leaves them unknown."""


def multiply_adds(task: Task) -> float:
    """The estimated work of training and scoring one seed."""
    train = task.config.train
    agent = task.agent
    steps = train.budget(USUAL_EPISODE)
    if agent.learner == "replay":
        samples = (steps * agent.updates_per_step + train.offline_updates) * agent.batch_size
    else:
        samples = steps * agent.online.epochs
    forward = sum(map(_forward_pass, task.architectures.values()))
    step = COMPILED_STEP if task.training_env.is_compiled else PYTHON_STEP
    playing = (steps + STEPS_BESIDES_TRAINING) * (step + forward)
    return playing + samples * forward * PASSES_IN_AN_UPDATE


def _forward_pass(network: Architecture) -> int:
    """The multiply-adds that give a team's Q-values for one step."""
    dense = network.dense_parameters * network.rows_a_sample * network.atoms // network.dense_atoms
    in_torso = network.parameters - network.dense_parameters
    return network.task.agents * (dense + USES_OF_A_TORSOS_WEIGHT * in_torso)
