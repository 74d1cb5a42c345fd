"""The `model` and `agent` sections of the params."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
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

COSINES = 64
"""How many cosines IQN embeds a quantile level as."""
CONVOLUTIONAL_TORSOS = ("small", "nature", "der", "impala", "minatar")
BUILT_IN_TORSOS = ("auto", "pixels", "none", "rows", *CONVOLUTIONAL_TORSOS)
Width = Annotated[Int, Field(ge=1, le=65536)]
Share = Annotated[Float, Field(ge=0, le=1)]
Scale = Annotated[
    float | Literal["auto"],
    or_word("auto", Annotated[Float, Field(gt=0, allow_inf_nan=False)], "a number above 0"),
]
HistorySteps = Annotated[
    int | Literal["auto"], or_word("auto", Annotated[Int, Field(ge=0, le=64)], "from 0 to 64")
]
Weight = Annotated[
    float | Literal["auto"],
    or_word("auto", Annotated[Float, Field(ge=0, allow_inf_nan=False)], "a number from 0 up"),
]
Switch = Annotated[bool | Literal["auto"], or_word("auto", bool, "true or false")]

BUILT_IN_METRICS = (
    r"seed|step|episodes?|updates|return|length|capped|diverged|loss|max_q|epsilon|learning_rate"
    r"|gamma|n_step|eval_.*|discounted_return|nonzero_rewards|(top_)?action_share(_\d+)?"
    r"|action_gap|dormant_units|grad_norm|evaluation_(steps|episodes)"
)
"""A pattern of the names that a user's metrics cannot have."""

MAX_HOLD = 64
"""The most steps that a random action is held, by default."""
MAX_GREEDY_STEPS = 10
"""The most rewards in a return, where `agent.n_step` is null."""

# Null stands for these values, in scaled reward, in the keys that are in units of reward.
FIXED_VALUE_RANGE = (-10.0, 10.0)
PRIOR_SCALE = 3.0
MUNCHAUSEN_TEMPERATURE = 0.03
MUNCHAUSEN_FLOOR = -1.0

FIXED = Traits(fixed_when_continued=True)
_REPLAY = When("agent.learner", "replay")
_TOGETHER = read_when(When("agent.online.apply", "together"))
_C51 = Traits(
    read_when=(When("model.distribution", frozenset({"c51", "auto"})),), acts_when_null=True
)
_PIXELS = Traits(needs="built-in torso")
_DECAYS = When("agent.epsilon.schedule", "constant", equals=False)
TAKES_STEPS = When("train.total_steps", 0, equals=False)
_STEPS_INTO_REPLAY = read_when(_REPLAY, TAKES_STEPS)
_HARD_TARGET = When("agent.target", "hard")
_PRIORITIZED = When("agent.prioritized.enabled")
_RMSPROP = read_when(When("agent.optimizer", "rmsprop"))
_CODE = Traits(names="code")
_MUNCHAUSEN = Traits(read_when=(When("agent.munchausen.enabled"),), acts_when_null=True)
_RECURRENT = When("model.recurrent", "none", equals=False)
_SEQUENCES = Traits(read_when=(_RECURRENT, _REPLAY))
_ENSEMBLE = Traits(read_when=(When("model.heads", 1, equals=False),), acts_when_null=True)
Torso = Annotated[str, AfterValidator(lambda name: as_choice(name, BUILT_IN_TORSOS))]


class ModelConfig(Section):
    """The `model` section, which describes the network."""

    hidden: tuple[Width, ...] = key((64, 64), "widths of the dense layers", max_length=32)
    layer_norm: bool = key(True, "LayerNorm, without a learned scale, before each dense ReLU")
    dueling: bool = key(True, "split the output into a value and advantages")
    dueling_hidden: Width | None = key(
        None,
        "width of the value stream and of the advantage stream; null: they share one layer",
        read_when(When("model.dueling")),
    )
    noisy: bool = key(False, "explore with learned noise on the dense layers")
    noisy_sigma: Float = key(
        0.5, "starting noise, times 1/sqrt(inputs)", read_when(When("model.noisy")), gt=0
    )
    distribution: Literal["none", "c51", "quantile", "iqn", "auto"] = key(
        "none", "learn the distribution of returns; auto is c51 unless the action is factored"
    )
    atoms: Int = key(
        51,
        "atoms for c51, or quantiles for quantile and iqn",
        read_when(When("model.distribution", "none", equals=False)),
        ge=2,
        le=1024,
    )
    value_min: Float | None = key(
        None,
        "lowest c51 atom; null: from the returns seen, or -10 with a fixed reward scale",
        _C51,
    )
    value_max: Float | None = key(None, "highest c51 atom; null: likewise, or 10", _C51)
    history: HistorySteps = key(
        "auto", "earlier steps that the network sees, with fading sums of the rest; 0: none"
    )
    ordered_actions: Switch = key(
        "auto", "neighbouring values of the action learn from each other; auto: if they act alike"
    )
    recurrent: Literal["none", "gru"] = key("none", "learn what to remember of the episode")
    recurrent_width: Width = key(64, "size of the memory", read_when(_RECURRENT))
    heads: Int = key(1, "more than one gives Bootstrapped DQN", ge=1, le=1024)
    prior_scale: Float | None = key(
        None, "of each head's random prior; null: 3 in scaled reward", _ENSEMBLE, ge=0
    )
    torso: Torso = key(
        "auto",
        "auto, pixels, none, rows, small, nature, der, impala, minatar or module:Class",
        Traits(names="code", needs="torso"),
    )
    torso_kwargs: dict[str, JsonValue] = key({}, "passed to your own torso")
    torso_norm: bool = key(
        False, "LayerNorm after each convolution of a built-in torso but impala", _PIXELS
    )
    pixel_mean: Int = key(0, "a built-in torso sees (pixel - mean) / scale", _PIXELS, ge=0, le=255)
    pixel_scale: Float = key(255.0, "see pixel_mean", _PIXELS, gt=0)
    precision: Literal["fp32", "bf16", "auto"] = key(
        "fp32",
        "of the torso and the layer after it; auto is bf16 on a CPU that has it",
        Traits(fixed_when_continued=False, needs="torso"),
    )
    init_std: Float | None = key(None, "dense weights N(0, this); null: as torch.nn", gt=0)
    init_bias: Float | None = key(None, "every dense bias starts at this; null: as torch.nn")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.torso not in BUILT_IN_TORSOS and ":" not in self.torso:
            raise ValueError(
                f"torso {self.torso!r} must be module:Class or one of {', '.join(BUILT_IN_TORSOS)}"
            )
        return self

    @property
    def history_steps(self) -> int:
        """The steps of `history`, which is none until a task has resolved `auto`."""
        return 0 if self.history == "auto" else self.history


class EpsilonConfig(Section):
    """The `agent.epsilon` section, which describes epsilon-greedy exploration."""

    schedule: Literal["linear", "exponential", "cosine", "constant"] = key(
        "linear", "how it moves from start to end"
    )
    start: Float = key(1.0, "chance of a random action at first; constant stays here", ge=0, le=1)
    end: Float = key(
        0.03,
        "chance of a random action after the decay",
        Traits(read_when=(_DECAYS, When("agent.epsilon.actor_ends", []))),
        ge=0,
        le=1,
    )
    fraction: Float = key(
        0.3,
        "length of the decay, as a share of the budget",
        Traits(read_when=(_DECAYS,), replaced_by="agent.epsilon.steps"),
        gt=0,
        le=1,
    )
    steps: Int | None = key(
        None, "length of the decay in steps; replaces fraction", read_when(_DECAYS), ge=1
    )
    delay_steps: Int = key(0, "steps before the decay begins", read_when(_DECAYS), ge=0)
    max_hold: Int | None = key(
        None,
        f"most steps that a random action is held; null: {MAX_HOLD}, or 1 if turn-based or noisy",
        Traits(read_when=(When("agent.exploration", None),), acts_when_null=True),
        ge=1,
        le=10**5,
    )
    actor_ends: tuple[Share, ...] = key(
        (), "each environment draws its end from these, and counts `steps` on its own"
    )
    actor_odds: tuple[Share, ...] = key((), "probability of each of actor_ends")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.actor_ends) != len(self.actor_odds):
            raise ValueError("actor_ends and actor_odds must have the same length")
        if self.actor_odds and abs(sum(self.actor_odds) - 1) > 1e-8:
            raise ValueError(f"actor_odds must sum to 1, not {sum(self.actor_odds):g}")
        return self


class PriorityConfig(Section):
    """The `agent.prioritized` section, which describes prioritised replay."""

    enabled: bool = key(False, "replay large errors more often", FIXED)
    alpha: Float = key(
        0.5,
        "exponent of the priorities; 0 is uniform",
        Traits(read_when=(_PRIORITIZED,), fixed_when_continued=True),
        ge=0,
        le=1,
    )
    beta: Float = key(
        0.4,
        "exponent of the importance weights, rising to 1",
        read_when(_PRIORITIZED),
        ge=0,
        le=1,
    )


class MunchausenConfig(Section):
    """The `agent.munchausen` section, which describes Munchausen targets."""

    enabled: bool = key(False, "add the scaled log-policy to the reward, and bootstrap softly")
    alpha: Float = key(0.9, "scale of the log-policy term", _MUNCHAUSEN, ge=0, le=1)
    temperature: Float | None = key(
        None, "of the softmax policy; null: 0.03 in scaled reward", _MUNCHAUSEN, gt=0
    )
    floor: Float | None = key(
        None, "lowest temperature * log-policy; null: -1 in scaled reward", _MUNCHAUSEN, lt=0
    )


class OnlineConfig(Section):
    """The `agent.online` section, which describes learning without replay."""

    apply: Literal["together", "per_actor"] = key(
        "together", "pool all environments' steps (PQN), or update from each in turn", FIXED
    )
    rollout_steps: Int = key(32, "steps of one environment between updates", FIXED, ge=1, le=10**5)
    trace_lambda: Float = key(0.0, "lambda of Q(lambda); 0 is one-step", ge=0, le=1)
    epochs: Int = key(1, "passes over a pooled rollout", _TOGETHER, ge=1, le=1000)
    minibatches: Int = key(1, "updates in each pass", _TOGETHER, ge=1)


class Schedule(Section):
    """A key that moves linearly from `start` to `end` over the first `fraction` of the budget."""

    start: Any
    end: Any
    fraction: Float = Field(1.0, gt=0, le=1)


def _read_schedule(value: Any, as_number: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(value, dict):
        return as_number(value)
    schedule = Schedule.model_validate(value)
    ends = {"start": as_number(schedule.start), "end": as_number(schedule.end)}
    if None in ends.values():
        raise ValueError("a schedule needs numbers for start and end")
    return schedule.model_copy(update=ends)


# These let a key also hold a `Schedule`, both of whose ends are within the key's own range.
_READ_SCHEDULE = WrapValidator(_read_schedule)
_WRITE_SCHEDULE = PlainSerializer(lambda key: dict(key) if isinstance(key, Schedule) else key)
Gamma = Annotated[Share, _READ_SCHEDULE, _WRITE_SCHEDULE]
NStep = Annotated[Int | None, Field(ge=1, le=1000), _READ_SCHEDULE, _WRITE_SCHEDULE]


class AgentConfig(Section):
    """The `agent` section, which says how the network explores and learns."""

    algorithm: Literal["q_learning", "expected_sarsa"] = key(
        "q_learning", "what is bootstrapped from"
    )
    sarsa_epsilon: Float = key(
        0.03,
        "chance of a random action in the policy that expected_sarsa values",
        read_when(When("agent.algorithm", "expected_sarsa")),
        ge=0,
        le=1,
    )
    learner: Literal["replay", "online"] = key("replay", "learn from replay, or without it", FIXED)
    gamma: Gamma = key(0.993, "discount for each step, or a schedule {start, end, fraction}")
    learning_rate: Float = key(2e-3, "step size at the start", gt=0)
    learning_rate_decay: Literal["none", "linear", "cosine"] = key(
        "linear", "falls to 0 over the budget"
    )
    epsilon: EpsilonConfig = section(EpsilonConfig, "Exploration.", read_when(TAKES_STEPS))
    novelty: Weight = key(
        "auto",
        "weight of a bonus for rare states, in scaled reward; 0: none. It is never scored",
        Traits(read_when=(TAKES_STEPS,), fixed_when_continued=True),
    )
    batch_size: Int = key(128, "replayed steps in an update", read_when(_REPLAY), ge=1, le=2**20)
    updates_per_step: Float = key(
        0.125, "gradient updates per environment step", _STEPS_INTO_REPLAY, gt=0, le=1000
    )
    warmup_steps: Int = key(
        1000, "steps before the first update", read_when(_REPLAY, When("train.logs", [])), ge=0
    )
    replay_steps: Int = key(200_000, "capacity of one seed's replay", _STEPS_INTO_REPLAY, ge=1)
    target: Literal["hard", "soft", "none"] = key("hard", "kind of target network", FIXED)
    target_every_updates: Int = key(
        50,
        "period of hard copies",
        Traits(read_when=(_HARD_TARGET,), replaced_by="agent.target_every_steps"),
        ge=1,
    )
    target_every_steps: Int | None = key(
        None, "replaces target_every_updates", read_when(_HARD_TARGET), ge=1
    )
    target_tau: Float = key(
        0.005,
        "share that a soft target moves in an update",
        read_when(When("agent.target", "soft")),
        gt=0,
        le=1,
    )
    n_step: NStep = key(
        None,
        f"rewards in a return, or a schedule; null: up to {MAX_GREEDY_STEPS}, while greedy",
        Traits(read_when=(_REPLAY,), acts_when_null=True),
    )
    sequence_length: Int = key(
        16,
        "a recurrent network's batch is made of runs of this many steps",
        _SEQUENCES,
        ge=1,
        le=10**4,
    )
    burn_in: Int = key(
        8, "steps before each sequence that only refresh the memory", _SEQUENCES, ge=0, le=10**4
    )
    bootstrap_probability: Float = key(
        0.5, "chance that a head learns from a step", _ENSEMBLE, gt=0, le=1
    )
    random_shift: Int = key(
        0,
        "move each image that is learned from by up to this many pixels (DrQ)",
        Traits(needs="image"),
        ge=0,
        le=256,
    )
    double: bool = key(False, "the online network picks the bootstrap action", read_when(_REPLAY))
    loss: Literal["huber", "mse"] = key(
        "mse",
        "mse learns means",
        read_when(When("model.distribution", frozenset({"none", "auto"}))),
    )
    conservative_weight: Float = key(
        0.003,
        "of the penalty on actions that a log lacks, in offline updates",
        read_when(When("train.offline_updates", 0, equals=False)),
        ge=0,
    )
    optimizer: Literal["adam", "adamw", "sgd", "rmsprop"] = key(
        "adam", "as in torch.optim, or the centred RMSprop of the Nature paper", FIXED
    )
    adam_epsilon: Float = key(
        1e-8,
        "added to Adam's denominator",
        read_when(When("agent.optimizer", frozenset({"adam", "adamw"}))),
        gt=0,
    )
    weight_decay: Float = key(
        0.01,
        "AdamW shrinks weights by this times the learning rate",
        read_when(When("agent.optimizer", "adamw")),
        ge=0,
    )
    rmsprop_decay: Float = key(0.95, "of RMSprop's two running means", _RMSPROP, gt=0, lt=1)
    rmsprop_epsilon: Float = key(0.01, "added under RMSprop's square root", _RMSPROP, gt=0)
    max_grad_norm: Float | None = key(None, "clip the gradient to this norm; null: never", gt=0)
    clip_rewards: bool = key(False, "learn from rewards clipped to [-1, 1]; scores stay raw", FIXED)
    reward_scale: Scale = key(
        "auto", "learn from rewards times this; auto follows the size of the returns", FIXED
    )
    use_action_mask: bool = key(
        True,
        "obey the environment's action_mask",
        Traits(stages=("environment-setup", "train"), fixed_when_continued=True, needs="mask"),
    )
    mixer: Literal["independent", "vdn", "qmix"] = key(
        "independent",
        "how a team's Q-values combine",
        Traits(fixed_when_continued=True, needs="team"),
    )
    objective: ImportPath | None = key(None, "module:function, your own loss", _CODE)
    objective_kwargs: dict[str, JsonValue] = key({}, "passed to it")
    exploration: ImportPath | None = key(None, "module:function, your own choice of actions", _CODE)
    exploration_kwargs: dict[str, JsonValue] = key({}, "passed to it")
    plugins: tuple[Component, ...] = key(
        (), "each module:Class or {id, kwargs}", Traits(names="code", fixed_when_continued=True)
    )
    prioritized: PriorityConfig = section(PriorityConfig, "Prioritised replay.", _STEPS_INTO_REPLAY)
    munchausen: MunchausenConfig = section(
        MunchausenConfig, "Munchausen targets.", read_when(_REPLAY)
    )
    online: OnlineConfig = section(
        OnlineConfig, "Learning without replay.", read_when(When("agent.learner", "online"))
    )

    @property
    def named_code(self) -> list[tuple[str, str, Mapping[str, Any]]]:
        """The params key, the import path and the kwargs of each piece of a user's code."""
        named = [
            ("agent.objective", self.objective, self.objective_kwargs),
            ("agent.exploration", self.exploration, self.exploration_kwargs),
        ]
        named += [("agent.plugins", plugin.id, plugin.kwargs) for plugin in self.plugins]
        return [(key, name, kwargs) for key, name, kwargs in named if name]

    @property
    def novelty_weight(self) -> float:
        """The weight of `novelty`, which is none until a task has resolved `auto`."""
        return 0.0 if self.novelty == "auto" else self.novelty

    @property
    def longest_return(self) -> int:
        """The most rewards that a return sums, at any point of the run."""
        n_step: Any = self.n_step or MAX_GREEDY_STEPS
        return max(n_step.start, n_step.end) if isinstance(n_step, Schedule) else n_step

    @property
    def reward_factor(self) -> float:
        """The fixed factor of the rewards. It is 1 for `auto`, whose scale the network holds."""
        return 1.0 if self.reward_scale == "auto" else float(self.reward_scale)

    @property
    def scales_rewards(self) -> bool:
        """Whether running statistics give the scale. Clipped rewards have one already."""
        return self.reward_scale == "auto" and not self.clip_rewards


def not_for_factored_actions(model: ModelConfig, agent: AgentConfig) -> list[str]:
    """The switches that are on, of those that need one distribution over whole actions."""
    switches = {
        f"model.distribution: {model.distribution}": model.distribution != "none",
        "agent.munchausen.enabled": agent.munchausen.enabled,
        f"agent.algorithm: {agent.algorithm}": agent.algorithm != "q_learning",
    }
    return [name for name, is_on in switches.items() if is_on]


def not_with_rows(model: ModelConfig) -> dict[str, bool]:
    """Whether each switch is on that `model.torso: rows` is not defined together with."""
    return {
        "model.recurrent": model.recurrent != "none",
        "model.distribution: iqn": model.distribution == "iqn",
        "model.dueling_hidden": model.dueling and model.dueling_hidden is not None,
        "model.ordered_actions": model.ordered_actions is True,
    }


def check_combination(model: ModelConfig, agent: AgentConfig) -> None:
    """Refuse switches that have no defined meaning together."""
    _check_kwargs("agent.objective", agent.objective_kwargs, bool(agent.objective))
    _check_kwargs("agent.exploration", agent.exploration_kwargs, bool(agent.exploration))
    _check_kwargs("model.torso", model.torso_kwargs, ":" in model.torso)
    _check_value_range(model, agent)
    _check_switches(model, agent)


def _check_kwargs(name: str, kwargs: Mapping[str, Any], names_user_code: bool) -> None:
    if kwargs and not names_user_code:
        raise ValueError(f"{name}_kwargs has no effect unless {name} names your own code")


def _check_value_range(model: ModelConfig, agent: AgentConfig) -> None:
    free_ends = (-math.inf, math.inf) if agent.scales_rewards else FIXED_VALUE_RANGE
    low = free_ends[0] if model.value_min is None else model.value_min
    high = free_ends[1] if model.value_max is None else model.value_max
    if low >= high:
        raise ValueError(f"model.value_min {low} must be below model.value_max {high}")


def _check_switches(model: ModelConfig, agent: AgentConfig) -> None:
    # Each of these tables says, by the name that an error shows, whether a switch is on.
    beyond_plain_values = {
        "model.distribution": model.distribution != "none",
        "agent.munchausen.enabled": agent.munchausen.enabled,
    }
    has_heads = {"model.heads": model.heads > 1}
    replay_only = {
        **beyond_plain_values,
        **has_heads,
        "model.noisy": model.noisy,
        "agent.prioritized.enabled": agent.prioritized.enabled,
        "agent.n_step": agent.n_step not in (None, 1),
        "agent.double": agent.double,
        "agent.mixer": agent.mixer != "independent",
    }
    not_with_sarsa = {
        **has_heads,
        "agent.learner: online": agent.learner == "online",
        "agent.munchausen.enabled": agent.munchausen.enabled,
        # A nonlinear mix of the agents' expected values is not the expectation of their mix.
        "agent.mixer: qmix": agent.mixer == "qmix",
        # These returns hold only greedy actions, so they would leave out most of epsilon's cost.
        "agent.n_step: null (set it to 1)": agent.n_step is None and agent.learner == "replay",
    }
    if agent.algorithm == "expected_sarsa":
        _refuse_together("agent.algorithm: expected_sarsa", not_with_sarsa)
    if agent.learner == "online":
        _refuse_together("agent.learner: online", replay_only)
    if agent.mixer != "independent":
        _refuse_together(f"agent.mixer: {agent.mixer}", beyond_plain_values | has_heads)
    if model.heads > 1:
        _refuse_together(f"model.heads: {model.heads}", beyond_plain_values)
    if model.history_steps:
        _refuse_together("model.history", {"model.recurrent": model.recurrent != "none"})
    if model.torso == "rows":
        _refuse_together("model.torso: rows", not_with_rows(model))
    if agent.random_shift > 0:
        _refuse_together("agent.random_shift", {"model.recurrent": model.recurrent != "none"})
    if agent.target == "none":
        _refuse_together("agent.target: none", {"agent.double": agent.double})


def _refuse_together(choice: str, switches: Mapping[str, bool]) -> None:
    """Raise if any of the switches, which all clash with `choice`, is on."""
    clashing = [name for name, is_on in switches.items() if is_on]
    if clashing:
        raise ValueError(f"{choice} is not defined together with {' or '.join(clashing)}")
