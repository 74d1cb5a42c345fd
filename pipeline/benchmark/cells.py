"""The cells of a study, each of which is one agent on one task."""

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
THE_TASKS_TO_SET = ("env.id", "preset", "reference", "sweep")

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Cell:
    agent: str
    task: str
    config: Config
    """Its `train.seeds` are the study's."""
    agent_keys: tuple[str, ...]
    """Those that make the agent what it is, which tuning therefore leaves alone."""
    reference: Scale | None
    task_config: Config
    """The params of the task alone, in whose environment every agent is scored."""
    has_own_task: bool
    """Whether the task is one of `benchmark.tasks`."""
    condition: str | None = None
    """The one of its conditions that undoes the agent's changes to that environment."""

    @property
    def name(self) -> str:
        return f"{self.agent} on {self.task}"

    @property
    def scored_config(self) -> Config:
        return under_condition(self.config, self.condition) if self.condition else self.config

    def place_of(self, key: str) -> str | None:
        """Where in the params a key must be set to reach this cell, if not at their top."""
        if is_under(key, self.agent_keys):
            return f"benchmark.agents.{self.agent}"
        return f"benchmark.tasks.{self.task}" if self.has_own_task else None


def with_tasks(config: Config, names: Collection[str]) -> Config:
    tasks = config.benchmark.tasks
    for name in (name for name in names if name not in tasks):
        raise UserError(f"benchmark.tasks has no {name!r}. It has: {', '.join(tasks) or 'none'}.")
    return with_values(config, {"benchmark.tasks": {n: tasks[n] for n in tasks if n in names}})


def cells_of(config: Config) -> list[Cell]:
    """Task by task, with the agents in the order of the params."""
    study = config.benchmark
    if not (study.agents or study.tasks):
        raise UserError(
            "There is no study to run. List benchmark.agents, benchmark.tasks or both, as in\n"
            "  benchmark:\n"
            "    agents: {dqn: {}, double: {agent.double: true}}\n"
            "    tasks: {cartpole: {preset: cartpole}, lake: {env.id: FrozenLake-v1}}"
        )
    agents, tasks = study.agents or {OWN_AGENT: {}}, study.tasks or {config.env.id: {}}
    if (runs := len(agents) * len(tasks) * len(study.seeds)) > MAX_RUNS:
        raise UserError(f"The study has {runs:,} runs, and the limit is {MAX_RUNS:,}.")
    for agent, keys in agents.items():
        for key in (key for key in dotted(keys) if is_under(key, THE_TASKS_TO_SET)):
            raise UserError(f"benchmark.agents.{agent}: {key} belongs to a task, not to an agent.")
    if len({"reference" in keys for keys in tasks.values()}) > 1:
        raise UserError(
            "benchmark.tasks: give every task a reference or none, so that they share one scale."
        )
    is_unused = all("preset" in keys for keys in tasks.values())
    if is_unused and training_params(config) != training_params(Config()):
        logger.info(
            "Every task has a preset, so the params' env, model, agent and train are unused."
        )
    return [_cell(config, *agent, *task) for task in tasks.items() for agent in agents.items()]


def _cell(
    config: Config, agent: str, of_agent: Mapping[str, Any], task: str, of_task: Mapping[str, Any]
) -> Cell:
    keys = {key: value for key, value in of_task.items() if key != "reference"}
    with naming(f"benchmark: {agent} on {task}"):
        config_of_cell = with_values(
            variant(config, keys, of_agent), {"train.seeds": config.benchmark.seeds}
        )
        if config_of_cell.train.continue_from is not None:
            raise UserError("a study trains its own seeds from step 0: unset train.continue_from.")
        reference = _reference(of_task["reference"]) if "reference" in of_task else None
        # The task's other keys may be valid only together with the agent's.
        of_env = {
            key: value for key, value in dotted(keys).items() if is_under(key, ("env", "preset"))
        }
        task_config = variant(config, of_env, {})
    agent_keys, has_own_task = tuple(dotted(of_agent)), bool(config.benchmark.tasks)
    return Cell(agent, task, config_of_cell, agent_keys, reference, task_config, has_own_task)


def _reference(given: Any) -> Scale:
    is_pair = isinstance(given, dict) and given.keys() == {"random", "human"}
    ends: Any = plain_numbers([given["random"], given["human"]]) if is_pair else [None]
    if not all(type(end) in (int, float) and math.isfinite(end) for end in ends):
        raise UserError("reference must be two scores, as in {random: -20.7, human: 14.6}.")
    if ends[0] >= ends[1]:
        raise UserError("reference needs a human score above the random one.")
    return Scale(ends[0], ends[1] - ends[0])
