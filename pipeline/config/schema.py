"""Every params key, with its type, range, default and description."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from qsweep.models.section import Real, Section, Whole, group, setting
from qsweep.models.settings import AgentSettings, ModelSettings, check_combination
from qsweep.pipeline.config.sweep_schema import SweepSettings
from qsweep.pipeline.config.values import Seeds, plain_numbers

FORMAT_VERSION = 1
MOST_EPISODES = 100_000
MOST_CURVE_ROWS = 100_000
EpisodeCount = Annotated[Whole, Field(le=MOST_EPISODES)]


class AtariSettings(Section):
    frame_skip: Whole = setting(
        4, "emulator frames in a step, the last two max-pooled", ge=1, le=60
    )
    screen_size: Whole = setting(84, "pixels on a side after resizing", ge=8, le=256)
    crop_top: Whole = setting(0, "rows cut from the screen before resizing", ge=0, le=100)
    crop_bottom: Whole = setting(0, "likewise; the screen has 210", ge=0, le=100)
    frame_stack: Whole = setting(4, "frames in an observation", ge=1, le=64)
    noop_max: Whole = setting(30, "most random no-op frames that start a game", ge=0, le=1000)
    sticky_actions: Real = setting(0.25, "chance that a frame repeats the last action", ge=0, lt=1)
    press_fire: bool = setting(True, "press FIRE before each life, where the game has it")
    life_loss_ends_return: bool = setting(False, "learning treats a lost life as a termination")


class EnvSettings(Section):
    id: str = setting("CartPole-v1", "a Gymnasium id, module:Id or module:callable", min_length=1)
    kwargs: dict[str, JsonValue] = setting({}, "passed to the environment")
    num_envs: Whole = setting(8, "environments that each seed steps together", ge=1, le=4096)
    scale_observations: bool = setting(False, "map values with finite bounds to [-1, 1]")
    baseline_episodes: EpisodeCount = setting(20, "episodes that score the random policy", ge=1)
    teams: dict[str, str] = setting(
        {}, "team: learned, random, scripted or a policy file; by default the first learns"
    )
    stand_in: Literal["random", "scripted"] = setting(
        "random", "plays the other learned teams while one is scored"
    )
    atari: AtariSettings = group(AtariSettings, "Read for ALE games, whichever form their id has.")

    @field_validator("kwargs")
    @classmethod
    def _read_numbers(cls, kwargs: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Only where numbers are known to be meant: another's environment may want "0" or 1.0."""
        try:
            json.dumps(kwargs, allow_nan=False)
        except ValueError:
            raise ValueError("cannot hold NaN or infinity") from None
        is_own = info.data.get("id", "").startswith("qsweep/")
        return {
            key: plain_numbers(value) if is_own or key == "max_episode_steps" else value
            for key, value in kwargs.items()
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "render_mode" in self.kwargs:
            raise ValueError("leave render_mode out of kwargs: qsweep passes it when it renders")
        return self


class TrainSettings(Section):
    seeds: Seeds = setting((0, 1, 2, 3, 4), "one policy is trained for each")
    total_steps: Whole | None = setting(100_000, "per seed, summed over its environments", ge=1)
    total_episodes: Whole | None = setting(None, "per seed; the first budget used up ends it", ge=1)
    eval_every_steps: Whole = setting(20_000, "evaluate and log a checkpoint; 0: never", ge=0)
    eval_episodes: EpisodeCount = setting(10, "episodes in each such evaluation", ge=1)
    log_every_steps: Whole = setting(5000, "add a row to the learning curves", ge=1)
    log_episodes: bool = setting(False, "also write a row for every training episode")
    checkpoint_every_seconds: Real = setting(60.0, "save resume state", ge=0)
    warm_start: str | None = setting(
        None, "start from this policy file; {seed} stands for the seed"
    )
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "auto: CUDA for networks with a torso")
    threads: Whole = setting(1, "of torch; with more than 1, seeds train in turn", ge=1, le=1024)

    @model_validator(mode="before")
    @classmethod
    def _let_episodes_stand_alone(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("total_episodes") is not None:
            return {"total_steps": None, **data}
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.total_steps is None and self.total_episodes is None:
            raise ValueError("total_steps and total_episodes cannot both be null")
        for key in ("log_every_steps", "eval_every_steps"):
            period = getattr(self, key)
            if period and (self.total_steps or 0) > period * MOST_CURVE_ROWS:
                raise ValueError(
                    f"raise {key}: {period} gives over {MOST_CURVE_ROWS:,} rows a seed"
                )
        return self


class EvaluateSettings(Section):
    episodes: EpisodeCount = setting(20, "greedy episodes for each seed", ge=1)
    max_episode_steps: Whole | None = setting(
        None,
        "caps every scored or rendered episode; null: the environment's limit, else 1000",
        ge=1,
    )


class RenderSettings(Section):
    episodes: Whole = setting(1, "videos of the first seed; 0 renders nothing", ge=0, le=100)
    format: Literal["mp4", "gif"] = setting("mp4", "of the videos")


class TrackingSettings(Section):
    enabled: bool = setting(True, "mirror runs into MLflow")
    experiment: str | None = setting(None, "null: the environment's id", min_length=1)
    run_name: str | None = setting(None, "null: made from the params", min_length=1)


def _known_version(version: int) -> int:
    if version > FORMAT_VERSION:
        raise ValueError("is that of a newer qsweep: upgrade to read this file")
    return version


class Config(Section):
    """All the params, checked. `qsweep.load_config` makes one."""

    format_version: Annotated[Whole, AfterValidator(_known_version)] = setting(
        FORMAT_VERSION, "of this file", ge=1
    )
    env: EnvSettings = group(EnvSettings, "The task.")
    model: ModelSettings = group(ModelSettings, "The Q-network.")
    agent: AgentSettings = group(AgentSettings, "How it learns.")
    train: TrainSettings = group(TrainSettings, "The training run.")
    evaluate: EvaluateSettings = group(EvaluateSettings, "Scoring the final policies.")
    render: RenderSettings = group(RenderSettings, "Videos.")
    tracking: TrackingSettings = group(TrackingSettings, "MLflow.")
    sweep: SweepSettings = group(SweepSettings, "Read by `qsweep sweep`.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        agent, epsilon = self.agent, self.agent.epsilon
        check_combination(self.model, agent)
        if epsilon.delay_steps and epsilon.steps is None and self.train.total_steps is None:
            raise ValueError("agent.epsilon.delay_steps needs agent.epsilon.steps or a step budget")
        rollout = agent.online.rollout_steps * self.env.num_envs
        if agent.learner == "online" and agent.online.minibatches > rollout:
            raise ValueError(f"agent.online.minibatches exceeds a rollout's {rollout} steps")
        if agent.learner == "replay" and agent.batch_size > agent.replay_steps:
            raise ValueError(
                f"agent.batch_size {agent.batch_size} exceeds "
                f"agent.replay_steps {agent.replay_steps}"
            )
        return self

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        from qsweep.pipeline.config.space import read_space  # which needs this class

        read_space(self.sweep.space)
        return self

    def to_dict(self) -> dict[str, Any]:
        """The params as nested dicts, lists and plain values."""
        return self.model_dump(mode="json")


def training_params(config: Config) -> dict[str, Any]:
    """The params that training's results depend on."""
    params = config.to_dict()
    del params["train"]["checkpoint_every_seconds"]
    return {section: params[section] for section in ("env", "model", "agent", "train")} | {
        "evaluate": {"max_episode_steps": config.evaluate.max_episode_steps}
    }


def flatten(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in params.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
