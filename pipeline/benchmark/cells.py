"""The cells of a benchmark, each of which is one agent on one task."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.analysis.statistics import Scale
from qsweep.pipeline.config.keys import training_params
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import plain_numbers
from qsweep.pipeline.config.variants import dotted, is_under, naming, under_condition, variant

MAX_RUNS = 20_000
OWN_AGENT = "agent"
"""The name of the params' own agent, which is the only one without `benchmark.agents`."""
TASK_ONLY_KEYS = ("env.id", "preset", "reference", "sweep")
"""The keys that an entry of `benchmark.agents` must not set."""

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Cell:
    """One agent on one task."""

    agent: str
    task: str
    config: Config
    """The cell's params, whose `train.seeds` are the benchmark's."""
    agent_keys: tuple[str, ...]
    """The keys that make the agent what it is, which tuning therefore leaves alone."""
    reference: Scale | None
    """The scale from the task's random reference score to its human one, if it has them."""
    task_config: Config
    """The params of the task alone, in whose environment every agent is scored."""
    has_own_task: bool
    """Whether the task is one of `benchmark.tasks`."""
    condition: str | None = None
    """The name of the condition that undoes the agent's changes to the task's environment."""

    @property
    def name(self) -> str:
        return f"{self.agent} on {self.task}"

    @property
    def scored_config(self) -> Config:
        """The params that the cell's final scores are measured under."""
        return under_condition(self.config, self.condition) if self.condition else self.config

    def place_of(self, key: str) -> str | None:
        """Where in the params a key must be set to reach this cell, if not at their top."""
        if is_under(key, self.agent_keys):
            return f"benchmark.agents.{self.agent}"
        return f"benchmark.tasks.{self.task}" if self.has_own_task else None


def with_tasks(config: Config, names: Collection[str]) -> Config:
    """The params with only these of their `benchmark.tasks`."""
    tasks = config.benchmark.tasks
    if unknown := [name for name in names if name not in tasks]:
        raise UserError(
            f"benchmark.tasks has no {unknown[0]!r}. It has: {', '.join(tasks) or 'none'}."
        )
    chosen = {name: keys for name, keys in tasks.items() if name in names}
    return with_values(config, {"benchmark.tasks": chosen})


def cells_of(config: Config) -> list[Cell]:
    """The benchmark's cells, task by task, with the agents in the order of the params."""
    benchmark = config.benchmark
    if not (benchmark.agents or benchmark.tasks):
        raise UserError(
            "There is no study to run. List benchmark.agents, benchmark.tasks or both, as in\n"
            "  benchmark:\n"
            "    agents: {dqn: {}, double: {agent.double: true}}\n"
            "    tasks: {cartpole: {preset: cartpole}, lake: {env.id: FrozenLake-v1}}"
        )
    agents = benchmark.agents or {OWN_AGENT: {}}
    tasks = benchmark.tasks or {config.env.id: {}}
    runs = len(agents) * len(tasks) * len(benchmark.seeds)
    if runs > MAX_RUNS:
        raise UserError(f"The study has {runs:,} runs, and the limit is {MAX_RUNS:,}.")
    for agent, keys in agents.items():
        if misplaced := [key for key in dotted(keys) if is_under(key, TASK_ONLY_KEYS)]:
            raise UserError(
                f"benchmark.agents.{agent}: {misplaced[0]} belongs to a task, not to an agent."
            )
    if len({"reference" in keys for keys in tasks.values()}) > 1:
        raise UserError(
            "benchmark.tasks: give every task a reference or none, so that they share one scale."
        )
    all_have_presets = all("preset" in keys for keys in tasks.values())
    if all_have_presets and training_params(config) != training_params(Config()):
        logger.info(
            "Every task has a preset, so the params' env, model, agent and train are unused."
        )
    return [
        _cell(config, agent, agent_params, task, task_params)
        for task, task_params in tasks.items()
        for agent, agent_params in agents.items()
    ]


def _cell(
    config: Config,
    agent: str,
    agent_params: Mapping[str, Any],
    task: str,
    task_params: Mapping[str, Any],
) -> Cell:
    keys = {key: value for key, value in task_params.items() if key != "reference"}
    with naming(f"benchmark: {agent} on {task}"):
        cell_config = with_values(
            variant(config, keys, agent_params), {"train.seeds": config.benchmark.seeds}
        )
        if cell_config.train.continue_from is not None:
            raise UserError("a study trains its own seeds from step 0: unset train.continue_from.")
        reference = _reference(task_params["reference"]) if "reference" in task_params else None
        # The task's other keys may be valid only together with the agent's.
        env_params = {
            key: value for key, value in dotted(keys).items() if is_under(key, ("env", "preset"))
        }
        task_config = variant(config, env_params, {})
    return Cell(
        agent=agent,
        task=task,
        config=cell_config,
        agent_keys=tuple(dotted(agent_params)),
        reference=reference,
        task_config=task_config,
        has_own_task=bool(config.benchmark.tasks),
    )


def _reference(given: Any) -> Scale:
    """The scale that a task's `reference` entry describes."""
    is_pair = isinstance(given, dict) and given.keys() == {"random", "human"}
    ends: Any = plain_numbers([given["random"], given["human"]]) if is_pair else [None]
    if not all(type(end) in (int, float) and math.isfinite(end) for end in ends):
        raise UserError("reference must be two scores, as in {random: -20.7, human: 14.6}.")
    random, human = ends
    if random >= human:
        raise UserError("reference needs a human score above the random one.")
    return Scale(random, human - random)
