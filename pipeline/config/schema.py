"""Every params key, with its type, range, default and description."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from qsweep.from_env import variables_in
from qsweep.models.config import (
    BUILT_IN_METRICS,
    FIXED,
    TAKES_STEPS,
    AgentConfig,
    ModelConfig,
    Switch,
    check_combination,
)
from qsweep.models.section import (
    Component,
    Float,
    ImportPath,
    Int,
    Section,
    Traits,
    When,
    as_choice,
    key,
    or_word,
    read_when,
    section,
)
from qsweep.pipeline.config.search_schema import (
    AUC,
    BenchmarkConfig,
    Keys,
    Seeds,
    SweepConfig,
    plain_numbers,
)
from qsweep.pipeline.formats import VERSIONS

MAX_EPISODES = 100_000
MAX_CASES = 10_000
MAX_CURVE_ROWS = 100_000
AUTO = "auto"
EVAL_PERIOD = 20_000
EVAL_EPISODES = 10

EpisodeCount = Annotated[Int, Field(le=MAX_EPISODES)]

LEARNED = "learned"
RANDOM = "random"
SCRIPTED = "scripted"
BUILT_IN_PLAYERS = (LEARNED, RANDOM, SCRIPTED)
CONSTANT = "constant"
Player = Annotated[str, AfterValidator(lambda name: as_choice(name, BUILT_IN_PLAYERS))]

SETUP = "environment-setup"
TRAIN = "train"
EVALUATE = "evaluate"
RENDER = "render-rollouts"
STAGES = (SETUP, TRAIN, EVALUATE, RENDER)

NOT_LEARNED = "it does not change what is learned"
NO_EFFECT = Traits(stages=(), not_swept=NOT_LEARNED)
OF_LOGS = Traits(fixed_when_continued=True, not_swept="a log has one right reading")
LOG_FIELDS = (
    "episode",
    "step",
    "time",
    "observation",
    "action",
    "reward",
    "next_observation",
    "terminated",
    "truncated",
    "mask",
    "next_mask",
    "ignored",
)
MAY_CHANGE = Traits(fixed_when_continued=False)


def _as_texts(values: Iterable[Any]) -> list[Any]:
    """Turn a heading or a word that YAML did not read as text, such as `0` or `true`, into text."""
    return [str(value) if isinstance(value, int | float) else value for value in values]


Bins = Annotated[
    int | Literal["auto"], or_word("auto", Annotated[Int, Field(ge=2, le=1024)], "from 2 to 1024")
]
EvalPeriod = Annotated[
    int | Literal["auto"], or_word(AUTO, Annotated[Int, Field(ge=0)], "a whole number from 0 up")
]
EvalEpisodes = Annotated[
    int | Literal["auto"],
    or_word(AUTO, Annotated[EpisodeCount, Field(ge=1)], f"from 1 to {MAX_EPISODES}"),
]
JointActions = Annotated[
    int | Literal["multidiscrete"],
    or_word("multidiscrete", Annotated[Int, Field(ge=1, le=1_000_000)], "from 1 to 1000000"),
]


class AtariConfig(Section):
    """The `env.atari` section: how an ALE game is preprocessed."""

    frame_skip: Int = key(4, "emulator frames in a step, the last two max-pooled", ge=1, le=60)
    screen_size: Int = key(84, "pixels on a side after resizing", ge=8, le=256)
    crop_top: Int = key(0, "rows cut from the screen before resizing", ge=0, le=100)
    crop_bottom: Int = key(0, "likewise; the screen has 210", ge=0, le=100)
    frame_stack: Int = key(4, "frames in an observation", ge=1, le=64)
    noop_max: Int = key(30, "most random no-op frames that start a game", ge=0, le=1000)
    sticky_actions: Float = key(0.25, "chance that a frame repeats the last action", ge=0, lt=1)
    press_fire: bool = key(True, "press FIRE before each life, where the game has it")
    life_loss_ends_return: bool = key(False, "learning treats a lost life as a termination")


def _free_name(name: str) -> str:
    """Refuse a key of `info` that cannot be the name of a metric."""
    if re.fullmatch(BUILT_IN_METRICS, name):
        raise ValueError("is the name of one of qsweep's own metrics")
    if not re.fullmatch(r"\w[\w./ -]*", name):
        raise ValueError(
            "cannot name a metric, since MLflow takes only letters, digits, spaces and _-./ in "
            "one. Put the value into info under such a key too, and list that"
        )
    return name


InfoKey = Annotated[str, AfterValidator(_free_name)]


class Wrapper(Component):
    """One entry of `env.wrappers`."""

    train_only: bool = False
    """Whether the wrapper is left out wherever a policy is scored or shown."""


class EnvConfig(Section):
    """The `env` section: the environment, its wrappers and who plays it."""

    id: str = key(
        "CartPole-v1",
        "a Gymnasium id, module:Id or module:callable",
        Traits(names="code"),
        min_length=1,
    )
    kwargs: dict[str, JsonValue] = key({}, "passed to the environment")
    reset_options: dict[str, JsonValue] = key({}, "passed to every reset, as its options")
    wrappers: tuple[Wrapper, ...] = key(
        (), "each module:Class or {id, kwargs, train_only}, applied in order", Traits(names="code")
    )
    files: tuple[str, ...] = key(
        (),
        "data files or folders that count as read, such as those outside the project",
        Traits(not_swept=NOT_LEARNED, fixed_when_continued=False),
    )
    info_metrics: tuple[InfoKey, ...] = key(
        (), "keys of info that become metrics, read at an episode's end", MAY_CHANGE
    )
    num_envs: Int = key(32, "environments that each seed steps together", ge=1, le=4096)
    scale_observations: Switch = key(
        "auto",
        "auto: by running statistics; true: from finite bounds to [-1, 1]; false: not at all",
    )
    action_bins: Bins = key(
        "auto",
        "evenly spaced values for each part of a Box action; auto: 33, or 5 with over two parts",
        Traits(needs="bins"),
    )
    max_joint_actions: JointActions | None = key(
        None,
        "with more combinations, up to 1000000, each part has Q-values of its own; "
        "null: 64, or 1 with a Box; multidiscrete: as null, but a MultiDiscrete is always joint",
        Traits(needs="action parts", acts_when_null=True),
    )
    baseline_episodes: EpisodeCount = key(
        20, "random episodes that environment-setup scores", MAY_CHANGE, ge=1
    )
    teams: dict[str, Player] = key(
        {},
        "team: learned, random, scripted or a policy file; by default the first learns",
        Traits(names="file"),
    )
    stand_in: Literal["random", "scripted"] = key(
        "random",
        "plays the other learned teams while one is scored",
        Traits(fixed_when_continued=False, needs="teams"),
    )
    atari: AtariConfig = section(
        AtariConfig, "For ALE games, whichever form their id has.", Traits(needs="atari")
    )

    @field_validator("kwargs")
    @classmethod
    def _read_numbers(cls, kwargs: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Convert numbers, but only where they are known to be meant.

        An environment that is not qsweep's may want "0" or 1.0 as it was written.
        """
        try:
            json.dumps(kwargs, allow_nan=False)
        except ValueError:
            raise ValueError("cannot hold NaN or infinity") from None
        is_built_in = info.data.get("id", "").startswith("qsweep/")
        return {
            name: plain_numbers(value) if is_built_in or name == "max_episode_steps" else value
            for name, value in kwargs.items()
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "render_mode" in self.kwargs:
            raise ValueError("leave render_mode out of kwargs: qsweep passes it when it renders")
        return self

    @property
    def as_scored(self) -> Self:
        """This section without its `train_only` wrappers."""
        scored = tuple(wrapper for wrapper in self.wrappers if not wrapper.train_only)
        return self.model_copy(update={"wrappers": scored})


class TrainConfig(Section):
    """The `train` section: a run's seeds, budget, logs, checkpoints and backend."""

    seeds: Seeds = key(
        (0, 1, 2, 3, 4),
        "one policy is trained for each",
        Traits(not_swept="every trial trains on sweep.seeds"),
    )
    total_steps: Int | None = key(
        200_000, "per seed, summed over its environments; 0: learn from logs alone", ge=0
    )
    total_episodes: Int | None = key(None, "per seed; the first budget used up ends it", ge=1)
    logs: tuple[Annotated[str, Field(min_length=1)], ...] = key(
        (),
        "CSV or Parquet files, or Minari datasets, that fill replay before the first step",
        FIXED,
    )
    log_columns: dict[str, tuple[str, ...]] = key(
        {}, "a log's own headings, as in {observation: [price, charge], action: decision}", OF_LOGS
    )
    log_actions: tuple[str, ...] = key((), "a log's words for the actions, in their order", OF_LOGS)
    offline_updates: Int = key(0, "made on the logs alone, before the first step", FIXED, ge=0)
    eval_every_steps: EvalPeriod = key(
        AUTO,
        f"evaluate and log a checkpoint; auto: {EVAL_PERIOD}, or more for long episodes; 0: never",
        read_when(TAKES_STEPS),
    )
    eval_episodes: EvalEpisodes = key(
        AUTO,
        f"in each such evaluation; auto: up to {EVAL_EPISODES}, within a third of training's steps",
        read_when(TAKES_STEPS, When("train.eval_every_steps", 0, equals=False)),
    )
    log_every_steps: Int = key(5000, "add a row to the learning curves", ge=1)
    log_episodes: bool = key(
        False, "also write a row for every training episode", Traits(not_swept=NOT_LEARNED)
    )
    checkpoint_every_seconds: Float = key(60.0, "save resume state", NO_EFFECT, ge=0)
    keep_state: bool = key(False, "keep the last resume state when training ends", NO_EFFECT)
    continue_from: str | None = key(
        None,
        "go on from the kept or interrupted state in this output folder",
        Traits(not_swept="a folder holds the state of other seeds than a sweep's"),
        min_length=1,
    )
    warm_start: str | None = key(
        None, "start from this policy file; {seed} stands for the seed", Traits(names="file")
    )
    backend: Literal["auto", "kernels", "torch"] = key(
        "auto", "kernels give the same bits on any CPU; auto takes them unless torch is faster"
    )
    device: Literal["auto", "cpu", "cuda"] = key("auto", "auto: CUDA for networks with a torso")
    tf32: bool = key(
        False,
        "on CUDA, multiply in TF32, which is faster and less exact",
        read_when(When("train.device", "cpu", equals=False)),
    )
    threads: Int = key(1, "that torch may use in one run; kernels use one", ge=1, le=1024)

    @model_validator(mode="before")
    @classmethod
    def _let_episodes_stand_alone(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("total_episodes") is not None:
            return {"total_steps": None, **data}
        return data

    @field_validator("logs", mode="before")
    @classmethod
    def _let_one_log_stand_alone(cls, logs: Any) -> Any:
        return [logs] if isinstance(logs, str) else logs

    @field_validator("log_columns", mode="before")
    @classmethod
    def _read_headings(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return {} if columns is None else columns
        headings = {}
        for name, given in columns.items():
            field = as_choice(name, LOG_FIELDS)
            if field not in LOG_FIELDS:
                raise ValueError(f"{name} is none of {', '.join(LOG_FIELDS)}")
            if given not in (None, []):
                headings[field] = _as_texts(given if isinstance(given, list | tuple) else [given])
        return headings

    @field_validator("log_actions", mode="before")
    @classmethod
    def _read_words(cls, words: Any) -> Any:
        if not isinstance(words, list | tuple):
            return () if words is None else words
        texts = _as_texts(words)
        if len({str(text).strip().casefold() for text in texts}) < len(texts):
            raise ValueError("has one word twice")
        return texts

    @property
    def is_offline(self) -> bool:
        """Whether the run learns from logs alone, and takes no step."""
        return self.total_steps == 0

    @property
    def evaluates(self) -> bool:
        """Whether the run makes periodic evaluations, which take steps."""
        return self.eval_period > 0 and not self.is_offline

    @property
    def eval_period(self) -> int:
        """The fewest steps between periodic evaluations, or 0 if there are none."""
        return EVAL_PERIOD if isinstance(self.eval_every_steps, str) else self.eval_every_steps

    @property
    def most_eval_episodes(self) -> int:
        """The most episodes of a periodic evaluation."""
        return EVAL_EPISODES if isinstance(self.eval_episodes, str) else self.eval_episodes

    def budget(self, episode_length: float) -> float:
        """One seed's steps, if its episodes have this length."""
        in_episodes = None if self.total_episodes is None else self.total_episodes * episode_length
        return min(steps for steps in (self.total_steps, in_episodes) if steps is not None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.total_steps is None and self.total_episodes is None:
            raise ValueError("total_steps and total_episodes cannot both be null")
        if self.offline_updates and not self.logs:
            raise ValueError("offline_updates are made on logs, so name one in train.logs")
        if self.is_offline and not self.offline_updates:
            raise ValueError("total_steps can be 0 only with train.logs and train.offline_updates")
        if self.is_offline and self.continue_from:
            raise ValueError(
                "continue_from needs total_steps above 0. To make further offline updates, start "
                "from the policy with warm_start"
            )
        if len(set(self.logs)) < len(self.logs):
            raise ValueError("logs names one log twice")
        if self.continue_from and self.warm_start:
            raise ValueError("continue_from brings its own weights, so leave warm_start null")
        if self.backend == "kernels" and self.device == "cuda":
            raise ValueError("backend: kernels runs on the CPU, not with device: cuda")
        run_length = max(self.total_steps or 0, self.offline_updates)
        periods = {"log_every_steps": self.log_every_steps, "eval_every_steps": self.eval_period}
        for name, period in periods.items():
            if period and run_length > period * MAX_CURVE_ROWS:
                raise ValueError(
                    f"raise {name}: {period} gives over {MAX_CURVE_ROWS:,} rows a seed"
                )
        return self


CONDITION_KEYS = (
    "env.id",
    "env.kwargs",
    "env.reset_options",
    "env.wrappers",
    "env.files",
    "env.teams",
    "env.stand_in",
    "env.atari",
    "evaluate.episodes",
    "evaluate.reset_options_each",
    "evaluate.epsilon",
    "evaluate.max_episode_steps",
)
"""The keys and sections that one of `evaluate.conditions` may set."""


def _plain_names(named: dict[str, Any]) -> dict[str, Any]:
    """Refuse a name that cannot be a folder or a part of a metric's name."""
    for name in named:
        if not re.fullmatch(r"\w[\w-]{0,59}", name):
            raise ValueError(f"the name {name[:80]!r} may have up to 60 letters, digits, _ and -")
        if sum(other.casefold() == name.casefold() for other in named) > 1:
            raise ValueError(f"two names differ from {name!r} only in case")
    return named


def _free_baseline_names(baselines: dict[str, str]) -> dict[str, str]:
    for name in baselines:
        if name.casefold() in (RANDOM, CONSTANT):
            raise ValueError(f"{name} is always there, so give yours another name")
    return _plain_names(baselines)


class EvaluateConfig(Section):
    """The `evaluate` section: how the final policies are scored."""

    episodes: EpisodeCount = key(20, "episodes for each seed, without reset_options_each", ge=1)
    reset_options_each: tuple[dict[str, JsonValue], ...] = key(
        (),
        "cases such as [{day: 0}, {day: 1}]; every seed and baseline plays each once",
        Traits(stages=(EVALUATE, RENDER)),
    )
    epsilon: Float = key(
        0.0,
        "chance of a random action when a final policy is scored or filmed",
        Traits(stages=(EVALUATE, RENDER)),
        ge=0,
        le=1,
    )
    max_episode_steps: Int | None = key(
        None,
        "caps every scored or rendered episode; null: episodes play to their end, if they have one",
        Traits(stages=STAGES),
        ge=1,
    )
    baselines: Annotated[dict[str, ImportPath], AfterValidator(_free_baseline_names)] = key(
        {}, "name: module:function, from an observation to an action", max_length=16
    )
    conditions: Annotated[dict[str, Keys], AfterValidator(_plain_names)] = key(
        {}, "name: {env keys}; each is scored too, into evaluate/NAME", max_length=100
    )

    @field_validator("conditions", "baselines", mode="before")
    @classmethod
    def _let_null_remove(cls, named: Any) -> Any:
        if not isinstance(named, dict):
            return named
        return {name: entry for name, entry in named.items() if entry is not None}

    @field_validator("reset_options_each", mode="before")
    @classmethod
    def _read_cases(cls, cases: Any) -> Any:
        if cases is None:
            return ()
        is_list = isinstance(cases, list | tuple)
        if not (is_list and all(isinstance(case, dict) for case in cases)):
            raise ValueError("must be a list of mappings, such as [{day: 0}, {day: 1}]")
        if len(cases) > MAX_CASES:
            raise ValueError(f"has {len(cases):,} cases, and may have {MAX_CASES:,} at most")
        return cases

    @field_validator("reset_options_each")
    @classmethod
    def _check_cases(cls, cases: tuple[dict[str, Any], ...]) -> tuple[dict[str, Any], ...]:
        if any(variables_in(list(cases))):
            raise ValueError("cannot hold from_env. Put that option into env.reset_options")
        seen = set()
        for case in cases:
            try:
                text = json.dumps(case, sort_keys=True, allow_nan=False)
            except ValueError:
                raise ValueError("cannot hold NaN or infinity") from None
            if text in seen:
                raise ValueError(
                    f"has the case {text[:80]} twice, which would be the same episode. To play it "
                    "with other luck, add an option that tells the two apart"
                )
            seen.add(text)
        return cases

    @property
    def episode_count(self) -> int:
        """The number of episodes that score each seed."""
        return len(self.reset_options_each) or self.episodes

    @property
    def episode_key(self) -> str:
        """The dotted key that sets the `episode_count`."""
        return "evaluate.reset_options_each" if self.reset_options_each else "evaluate.episodes"


class RenderConfig(Section):
    """The `render` section: the videos of a policy."""

    episodes: Int = key(1, "videos of the first seed; 0 renders nothing", ge=0, le=100)
    format: Literal["mp4", "gif"] = key("mp4", "of the videos")


class TrackingConfig(Section):
    """The `tracking` section: how runs are mirrored into MLflow."""

    enabled: bool = key(True, "mirror runs into MLflow")
    experiment: str | None = key(
        None, "null: MLFLOW_EXPERIMENT_ID or _NAME, or else the environment's id", min_length=1
    )
    run_name: str | None = key(None, "null: made from the params", min_length=1)


def _known_version(version: int) -> int:
    if version > VERSIONS["params"]:
        raise ValueError("is that of a newer qsweep: upgrade to read this file")
    return version


class Config(Section):
    """All the params, checked. `qsweep.load_config` makes one."""

    format_version: Annotated[Int, AfterValidator(_known_version)] = key(
        VERSIONS["params"], "of this file", NO_EFFECT, ge=1
    )
    env: EnvConfig = section(
        EnvConfig, "The task.", Traits(stages=STAGES, fixed_when_continued=True)
    )
    model: ModelConfig = section(
        ModelConfig, "The Q-network.", Traits(stages=(TRAIN,), fixed_when_continued=True)
    )
    agent: AgentConfig = section(AgentConfig, "How it learns.", Traits(stages=(TRAIN,)))
    train: TrainConfig = section(TrainConfig, "The training run.", Traits(stages=(TRAIN,)))
    evaluate: EvaluateConfig = section(
        EvaluateConfig,
        "Scoring the final policies.",
        Traits(stages=(EVALUATE,), not_swept="every trial must be scored alike"),
    )
    render: RenderConfig = section(
        RenderConfig, "Videos.", Traits(stages=(RENDER,), not_swept=NOT_LEARNED)
    )
    tracking: TrackingConfig = section(TrackingConfig, "MLflow.", NO_EFFECT)
    sweep: SweepConfig = section(SweepConfig, "Read by `qsweep sweep`.", NO_EFFECT)
    benchmark: BenchmarkConfig = section(BenchmarkConfig, "Read by `qsweep benchmark`.", NO_EFFECT)

    @model_validator(mode="after")
    def _check(self) -> Self:
        agent = self.agent
        epsilon = agent.epsilon
        check_combination(self.model, agent)
        if self.train.backend == "kernels" and self.model.precision == "bf16":
            raise ValueError("train.backend: kernels computes in fp32, not model.precision: bf16")
        if epsilon.delay_steps and epsilon.steps is None and self.train.total_steps is None:
            raise ValueError("agent.epsilon.delay_steps needs agent.epsilon.steps or a step budget")
        rollout = agent.online.rollout_steps * self.env.num_envs
        if agent.learner == "online" and agent.online.minibatches > rollout:
            raise ValueError(f"agent.online.minibatches exceeds a rollout's {rollout} steps")
        if self.model.recurrent != "none":
            self._check_sequences()
        if self.train.logs:
            self._check_logs()
        if agent.learner == "replay" and agent.batch_size > agent.replay_steps:
            raise ValueError(
                f"agent.batch_size {agent.batch_size} exceeds "
                f"agent.replay_steps {agent.replay_steps}"
            )
        return self

    def _check_logs(self) -> None:
        switches = {
            "agent.learner: online": self.agent.learner == "online",
            "model.recurrent": self.model.recurrent != "none",
            "model.history": self.model.history_steps > 0,
            "agent.mixer": self.agent.mixer != "independent",
        }
        if clashing := [name for name, is_on in switches.items() if is_on]:
            raise ValueError(f"train.logs is not defined together with {' or '.join(clashing)}")

    def _check_sequences(self) -> None:
        agent = self.agent
        envs = self.env.num_envs
        if agent.learner == "online" and agent.online.minibatches > envs:
            raise ValueError(
                "with model.recurrent, a minibatch holds whole environments, so "
                "agent.online.minibatches cannot exceed env.num_envs"
            )
        needed = (agent.burn_in + agent.sequence_length) * envs
        if agent.learner == "replay" and agent.replay_steps < needed:
            raise ValueError(
                f"agent.replay_steps must be at least {needed}, to hold agent.burn_in and "
                "agent.sequence_length steps of each of env.num_envs"
            )

    @property
    def tunes_area(self) -> bool:
        """Whether the sweep's metric is `auc` or `auc_METRIC`, and no metric of `info`."""
        metric = self.sweep.metric
        return metric.partition("_")[0] == AUC and metric not in self.env.info_metrics

    @property
    def tuned_metric(self) -> str:
        """The evaluation metric whose last value, or whose area, is the sweep's metric."""
        metric = self.sweep.metric
        return (metric.partition("_")[2] or "return") if self.tunes_area else metric

    def to_dict(self) -> dict[str, Any]:
        """The params as nested dicts, lists and plain values."""
        return self.model_dump(mode="json")
