"""The `model` and `agent` sections of the params."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from qsweep.models.section import Real, Section, Whole, group, setting

BUILT_IN_TORSOS = ("auto", "none", "small", "nature", "impala")
Width = Annotated[Whole, Field(ge=1, le=65536)]
Share = Annotated[Real, Field(ge=0, le=1)]


class ModelSettings(Section):
    hidden: tuple[Width, ...] = setting((64, 64), "widths of the dense layers", max_length=32)
    layer_norm: bool = setting(False, "LayerNorm, without a learned scale, before each dense ReLU")
    dueling: bool = setting(False, "split the output into a value and advantages")
    noisy: bool = setting(False, "explore with learned noise on the dense layers")
    noisy_sigma: Real = setting(0.5, "starting noise, times 1/sqrt(inputs)", gt=0)
    distribution: Literal["none", "c51", "quantile"] = setting(
        "none", "learn the distribution of returns"
    )
    atoms: Whole = setting(51, "atoms for c51, or quantiles", ge=2, le=1024)
    value_min: Real = setting(-10.0, "lowest c51 atom, in scaled reward")
    value_max: Real = setting(10.0, "highest c51 atom, in scaled reward")
    torso: str = setting(
        "auto", "auto (nature for pictures), none, small, nature, impala or module:Class"
    )
    torso_norm: bool = setting(False, "LayerNorm after each convolution of small and nature")
    pixel_mean: Whole = setting(0, "a built-in torso sees (pixel - mean) / scale", ge=0, le=255)
    pixel_scale: Real = setting(255.0, "see pixel_mean", gt=0)
    precision: Literal["fp32", "bf16", "auto"] = setting(
        "fp32", "of the torso and the layer after it; auto is bf16 on a CPU that has it"
    )
    init_std: Real | None = setting(None, "dense weights N(0, this); null: as torch.nn", gt=0)
    init_bias: Real | None = setting(None, "every dense bias starts at this; null: as torch.nn")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.value_min >= self.value_max:
            raise ValueError(f"value_min {self.value_min} must be below value_max {self.value_max}")
        if self.torso not in BUILT_IN_TORSOS and ":" not in self.torso:
            raise ValueError(
                f"torso {self.torso!r} must be module:Class or one of {', '.join(BUILT_IN_TORSOS)}"
            )
        return self


class EpsilonSettings(Section):
    schedule: Literal["linear", "exponential", "cosine", "constant"] = setting(
        "linear", "how it moves from start to end"
    )
    start: Real = setting(
        1.0, "chance of a random action at first; constant stays here", ge=0, le=1
    )
    end: Real = setting(0.05, "chance of a random action after the decay", ge=0, le=1)
    fraction: Real = setting(0.2, "length of the decay, as a share of the budget", gt=0, le=1)
    steps: Whole | None = setting(None, "length of the decay in steps; replaces fraction", ge=1)
    delay_steps: Whole = setting(0, "steps before the decay begins", ge=0)
    actor_ends: tuple[Share, ...] = setting(
        (), "each environment draws its end from these, and counts `steps` on its own"
    )
    actor_odds: tuple[Share, ...] = setting((), "probability of each of actor_ends")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.actor_ends) != len(self.actor_odds):
            raise ValueError("actor_ends and actor_odds must have the same length")
        if self.actor_odds and abs(sum(self.actor_odds) - 1) > 1e-8:
            raise ValueError(f"actor_odds must sum to 1, not {sum(self.actor_odds):g}")
        return self


class PrioritySettings(Section):
    enabled: bool = setting(False, "replay large errors more often")
    alpha: Real = setting(0.5, "exponent of the priorities; 0 is uniform", ge=0, le=1)
    beta: Real = setting(0.4, "exponent of the importance weights, rising to 1", ge=0, le=1)


class MunchausenSettings(Section):
    enabled: bool = setting(False, "add the scaled log-policy to the reward, and bootstrap softly")
    alpha: Real = setting(0.9, "scale of the log-policy term", ge=0, le=1)
    temperature: Real = setting(0.03, "of the softmax policy, in scaled reward", gt=0)
    floor: Real = setting(-1.0, "lowest value of temperature * log-policy", lt=0)


class OnlineSettings(Section):
    apply: Literal["together", "per_actor"] = setting(
        "together", "pool all environments' steps (PQN), or update from each in turn"
    )
    rollout_steps: Whole = setting(32, "steps of one environment between updates", ge=1, le=10**5)
    trace_lambda: Real = setting(0.0, "lambda of Q(lambda); 0 is one-step", ge=0, le=1)
    epochs: Whole = setting(1, "passes over a pooled rollout", ge=1, le=1000)
    minibatches: Whole = setting(1, "updates in each pass", ge=1)


class AgentSettings(Section):
    learner: Literal["replay", "online"] = setting("replay", "learn from replay, or without it")
    gamma: Real = setting(0.99, "discount for each step", ge=0, le=1)
    learning_rate: Real = setting(5e-4, "step size at the start", gt=0)
    learning_rate_decay: Literal["none", "linear", "cosine"] = setting(
        "none", "falls to 0 over the budget"
    )
    epsilon: EpsilonSettings = group(EpsilonSettings, "Exploration.")
    batch_size: Whole = setting(64, "replayed steps in an update", ge=1, le=2**20)
    updates_per_step: Real = setting(0.25, "gradient updates per environment step", gt=0, le=1000)
    warmup_steps: Whole = setting(1000, "steps before the first update", ge=0)
    replay_steps: Whole = setting(100_000, "capacity of one seed's replay", ge=1)
    target: Literal["hard", "soft", "none"] = setting("hard", "kind of target network")
    target_every_updates: Whole = setting(100, "period of hard copies", ge=1)
    target_every_steps: Whole | None = setting(None, "replaces target_every_updates", ge=1)
    target_tau: Real = setting(0.005, "share that a soft target moves in an update", gt=0, le=1)
    n_step: Whole = setting(1, "rewards summed before bootstrapping", ge=1, le=1000)
    double: bool = setting(False, "the online network picks the bootstrap action")
    loss: Literal["huber", "mse"] = setting("huber", "c51 and quantile use their own")
    optimizer: Literal["adam", "sgd"] = setting("adam", "as in torch.optim")
    adam_epsilon: Real = setting(1e-8, "added to Adam's denominator", gt=0)
    max_grad_norm: Real | None = setting(10.0, "clip each seed's gradient; null: never", gt=0)
    clip_rewards: bool = setting(False, "learn from rewards clipped to [-1, 1]; scores stay raw")
    reward_scale: Real = setting(1.0, "learn from rewards times this; scores stay raw", gt=0)
    use_action_mask: bool = setting(True, "obey the environment's action_mask")
    mixer: Literal["independent", "vdn", "qmix"] = setting(
        "independent", "how a team's Q-values combine"
    )
    prioritized: PrioritySettings = group(PrioritySettings, "Prioritised replay.")
    munchausen: MunchausenSettings = group(MunchausenSettings, "Munchausen targets.")
    online: OnlineSettings = group(OnlineSettings, "Read when learner is online.")


def check_combination(model: ModelSettings, agent: AgentSettings) -> None:
    """Refuse switches that have no defined meaning together."""
    beyond_plain_values = {
        "model.distribution": model.distribution != "none",
        "agent.munchausen.enabled": agent.munchausen.enabled,
    }
    replay_only = {
        **beyond_plain_values,
        "model.noisy": model.noisy,
        "agent.prioritized.enabled": agent.prioritized.enabled,
        "agent.n_step": agent.n_step > 1,
        "agent.double": agent.double,
        "agent.mixer": agent.mixer != "independent",
    }
    rules = [
        ("agent.learner: online", agent.learner == "online", replay_only),
        (f"agent.mixer: {agent.mixer}", agent.mixer != "independent", beyond_plain_values),
        ("agent.target: none", agent.target == "none", {"agent.double": agent.double}),
    ]
    for choice, chosen, switches in rules:
        clashing = [key for key, is_on in switches.items() if is_on]
        if chosen and clashing:
            raise ValueError(f"{choice} is not defined together with {' or '.join(clashing)}")
