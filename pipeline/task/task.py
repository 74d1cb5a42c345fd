"""What a config says about its environment: its factory, each team's player, and their networks."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from qsweep.envs.actions import Layout
from qsweep.envs.images import Images
from qsweep.envs.probe import PROBE_STEPS, ProbeCache
from qsweep.envs.registry import EnvFactory
from qsweep.envs.vector import EnvSpec, Seeding, VectorEnv
from qsweep.errors import UserError
from qsweep.models.architecture import Architecture, has_cuda
from qsweep.models.config import (
    CONVOLUTIONAL_TORSOS,
    AgentConfig,
    ModelConfig,
    not_for_factored_actions,
)
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import LEARNED, RANDOM, SCRIPTED, Config, EnvConfig
from qsweep.pipeline.config.variants import naming, under_condition
from qsweep.pipeline.task import episode_caps, needs
from qsweep.pipeline.task.choices import Choices, Chooser
from qsweep.pipeline.task.env_state import Replays, play_twice
from qsweep.pipeline.task.probing import call_isolated, names_of, with_measured_torso
from qsweep.pipeline.task.task_spec import check_network, task_spec
from qsweep.pipeline.user_code.reads import Reads
from qsweep.pipeline.user_code.session import Session

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Task:
    """Params with their environment resolved. A command makes one, and derives any others."""

    config: Config
    session: Session = field(compare=False, repr=False)
    env: EnvFactory
    """The environment as it is scored and shown."""
    training_env: EnvFactory
    """The environment with its `train_only` wrappers too. A run on logs alone never steps it."""
    players: dict[str, str]
    """Each team's player: learned, random, scripted, or the path of a policy file."""
    trained_on: str = ""
    """The `env.id` that the policies were trained on. It is set only under a condition."""
    reads: Reads | None = field(default=None, compare=False, repr=False)
    """The record of what the user's code reads while this task is played, if one is kept."""
    known_choices: Choices | None = None
    """The `choices` that the policies were trained with, where a task only plays those."""
    _cuts: set[int] = field(default_factory=set, compare=False)
    """The caps at which episodes have been cut off, so that a warning is not repeated."""
    _cycles: set[str] = field(default_factory=set, compare=False)
    """The warnings of cycles that have been given."""
    _replays: dict[str, Replays] = field(default_factory=dict, compare=False, repr=False)
    """The command's `replays` by environment. Unlike the session, they go to a new process."""

    def with_config(self, config: Config) -> "Task":
        """The task of other params in the same command. It probes no environment twice."""
        return make_task(config, self.session)

    def with_values(self, values: Mapping[str, Any]) -> "Task":
        """This task with some keys changed, for the same policies."""
        task = make_task(with_values(self.config, values), self.session, self.env.images)
        return replace(task, reads=self.reads, known_choices=self.choices)

    def watched(self) -> tuple["Task", Reads]:
        """A copy of this task, and the record of all that the user's code reads in that copy."""
        reads = self.session.new_reads(self.config)
        return replace(self, reads=reads), reads

    @cached_property
    def spec(self) -> EnvSpec:
        """The training environment's spec, with the step limit of the scored environment."""
        if not self.is_shaped:
            return self.training_env.spec
        return replace(self.training_env.spec, step_limit=self.env.spec.step_limit)

    @property
    def is_shaped(self) -> bool:
        """Whether the task is trained with wrappers that it is scored without."""
        return self.training_env.wrappers != self.env.wrappers

    def under(self, condition: str | None) -> "Task":
        """The task under one of `evaluate.conditions`, refused unless the same policies fit it."""
        if condition is None:
            return self
        config = under_condition(self.config, condition)
        with naming(f"evaluate.conditions.{condition}"):
            scored = config.model_copy(update={"env": config.env.as_scored})
            task = make_task(scored, self.session, self.env.images)
            if task.learned != self.learned or not _has_same_spaces(task.spec, self.spec):
                raise UserError("it has other observations, actions or teams than training.")
        return replace(task, trained_on=self.config.env.id, known_choices=self.choices)

    @property
    def learned(self) -> list[str]:
        """The teams that learn. The first is the one whose score is the run's."""
        return [team for team, player in self.players.items() if player == LEARNED]

    @property
    def cases(self) -> tuple[dict[str, Any], ...]:
        """The reset options of the episodes that score all seeds, or none if each has its own."""
        return self.config.evaluate.reset_options_each

    @property
    def replay_capacity(self) -> int:
        """The steps that replay holds: `agent.replay_steps`, or a smaller step budget."""
        steps = self.config.agent.replay_steps
        budget = self.config.train.total_steps
        return steps if budget is None else min(steps, budget)

    @property
    def declared_cap(self) -> int | None:
        """The lower of `evaluate.max_episode_steps` and the environment's limit, if any."""
        limits = [self.config.evaluate.max_episode_steps, self.spec.step_limit]
        return min(filter(None, limits), default=None)

    @property
    def step_cap(self) -> int:
        """The most steps of an episode that gives a final score."""
        return self.declared_cap or episode_caps.final_cap(self.env)

    def passing_cap(self, steps_trained: int = 0) -> int:
        """The most steps of an episode for a curve or a video."""
        return self.declared_cap or episode_caps.passing_cap(self.env, steps_trained)

    @property
    def steps_until_stuck(self) -> float | None:
        """The steps in one cycle after which an episode is stuck. With a time limit, none is.

        A native vector keeps any limit to itself, so it counts as having one.
        """
        resets = self.env.spec.resets
        if self.declared_cap or (resets and resets.seeding is Seeding.VECTOR):
            return None
        return episode_caps.steps_until_stuck(self.env)

    @property
    def may_reuse_envs(self) -> bool:
        """Whether the scored environment is a user's, of which several instances can be open."""
        return self.session.code_named(names_of(self.env)).is_any and not self.spec.one_instance

    def replays(self) -> Replays:
        """What playing the scored environment twice shows. A command finds that out only once."""
        key = repr(self.env)
        if key not in self._replays:
            self._replays[key] = self.env.run(partial(play_twice, self.may_reuse_envs))
        return self._replays[key]

    @property
    def reuses_envs(self) -> bool:
        """Whether the command has seen, in `replays`, that instances can be used again."""
        replays = self._replays.get(repr(self.env))
        return replays is not None and replays.is_reusable

    def check_masks(self, envs: VectorEnv) -> None:
        """Refuse an environment that began to give action masks too late for them to be obeyed."""
        is_late = any(
            envs.spec.teams[team].masked > self.spec.teams[team].masked for team in self.learned
        )
        if (is_late or envs.late_masks) and self.config.agent.use_action_mask:
            raise UserError(
                f"{self.config.env.id} gave an action_mask only after a start without one, too "
                "late to be obeyed. Return one from every reset and step, or set "
                "agent.use_action_mask: false."
            )

    def warn_of_cut(self, cap: int) -> None:
        """Warn that episodes were cut off after `cap` steps.

        Only the first cut gets a warning, and the first at the cap of final scores.
        """
        is_final = cap == self.step_cap
        if not self._cuts or (is_final and cap not in self._cuts):
            is_for_budget = cap < self.passing_cap()
            logger.warning(
                "Episodes of %s %swere cut off after %s steps, before they had ended. Set %s to "
                "let them run longer.",
                self.config.env.id,
                "" if is_final else "for curves or videos ",
                f"{cap:,}",
                "train.eval_episodes" if is_for_budget else "evaluate.max_episode_steps",
            )
        self._cuts.add(cap)

    def warn_of_cycle(self, player: str, cap: int) -> None:
        """Warn once that a player, such as "The policy", was stuck in episodes with this cap."""
        stuck = f"{player} was stuck in a cycle in episodes of {self.config.env.id}"
        if cap == self.step_cap:
            warning = (
                f"{stuck}: the same few observations and rewards came round again and again. They "
                f"are scored as if that had gone on to the cap of {cap:,} steps. If the "
                "environment has a timer of its own, declare it with Gymnasium's TimeLimit."
            )
        else:
            warning = f"{stuck} for curves or videos, which were stopped."
        if warning not in self._cycles:
            logger.warning("%s", warning)
        self._cycles.add(warning)

    @cached_property
    def choices(self) -> Choices:
        """What random play has chosen for the keys that leave it to `auto`."""
        if self.known_choices is not None:
            return self.known_choices
        return self._chooser.choose()

    @property
    def _chooser(self) -> Chooser:
        model = self._model_for_actions
        is_whole_network = False
        if ":" in model.torso:
            is_whole_network = not self._architecture(self.learned[0], model).has_dense_layers
        return Chooser(self.config, self.training_env, self.learned, is_whole_network)

    @property
    def steps_for_choices(self) -> int:
        """The environment steps that finding the `choices` takes."""
        if self.known_choices is not None:
            return 0
        return needs.STEPS if self._chooser.keys_left_to_play() else 0

    @cached_property
    def chosen_config(self) -> Config:
        """The params with the `choices` in place of `auto`."""
        return with_values(self.config, self.choices) if self.choices else self.config

    def _chosen_in(self, section: str) -> dict[str, Any]:
        prefix = f"{section}."
        choices = self.choices.items()
        return {key.removeprefix(prefix): value for key, value in choices if key.startswith(prefix)}

    @cached_property
    def model(self) -> ModelConfig:
        """The `model` section, with `auto` resolved where the task decides it.

        The distribution is one that suits the action. The precision is fp32 in the kernels and on
        CUDA.
        """
        model = self._model_for_actions.model_copy(update=self._chosen_in("model"))
        if model.precision == "auto" and (self.config.train.backend == "kernels" or self._on_cuda):
            return model.model_copy(update={"precision": "fp32"})
        return model

    @property
    def _model_for_actions(self) -> ModelConfig:
        model = self.config.model
        if model.distribution != "auto":
            return model
        is_factored = any(self.spec.teams[team].actions.is_factored for team in self.learned)
        return model.model_copy(update={"distribution": "none" if is_factored else "c51"})

    @property
    def _on_cuda(self) -> bool:
        if self.config.train.device != "auto":
            return self.config.train.device == "cuda"
        model = self.config.model
        networks = [
            Architecture(model, task_spec(self.spec.teams[team], self.config, model))
            for team in self.learned
        ]
        return any(network.has_torso for network in networks) and has_cuda()

    @cached_property
    def agent(self) -> AgentConfig:
        """The `agent` section, adjusted to the task.

        Unless asked to, the agent holds no action over a game's turns, or over a network's noise.
        Where logs fill replay, it needs no warm-up.
        """
        agent = self.config.agent.model_copy(update=self._chosen_in("agent"))
        if self.config.train.logs:
            agent = agent.model_copy(update={"warmup_steps": 0})
        if agent.epsilon.max_hold is None and (self.spec.turn_based or self.model.noisy):
            epsilon = agent.epsilon.model_copy(update={"max_hold": 1})
            return agent.model_copy(update={"epsilon": epsilon})
        return agent

    @cached_property
    def architectures(self) -> dict[str, Architecture]:
        """The network of each learned team."""
        return {team: self._architecture(team, self.model) for team in self.learned}

    def _architecture(self, team: str, model: ModelConfig) -> Architecture:
        scales_rewards = self.config.agent.scales_rewards
        unmeasured = Architecture(
            model, task_spec(self.spec.teams[team], self.config, model), scales_rewards
        )
        return with_measured_torso(self.session, unmeasured)

    @property
    def features(self) -> set[str]:
        """The names in `TASK_FEATURES` that apply to this task."""
        teams = [self.spec.teams[team] for team in self.learned]
        has_torso = any(network.has_torso for network in self.architectures.values())
        features = {
            "atari": "atari" in self.spec.notes,
            "bins": any(team.actions.has_bins for team in self.spec.teams.values()),
            "action parts": any(len(team.actions.parts) > 1 for team in self.spec.teams.values()),
            "image": all(team.encoder.pixels for team in teams),
            "mask": any(team.masked for team in self.spec.teams.values()),
            "team": any(team.agents > 1 for team in teams) or self.agent.mixer != "independent",
            "teams": len(teams) > 1,
            "torso": has_torso or any(team.encoder.pixels for team in teams),
            "built-in torso": has_torso and ":" not in self.model.torso,
        }
        return {name for name, applies in features.items() if applies}


def _image_rule(torso: str) -> Images:
    if torso == "auto":
        return Images.BYTES_BUT_CELLS
    if torso == "minatar":
        return Images.BOARDS
    return Images.BOUNDED if torso in CONVOLUTIONAL_TORSOS else Images.BYTES


def _has_same_spaces(first: EnvSpec, other: EnvSpec) -> bool:
    return first.teams.keys() == other.teams.keys() and all(
        (team.actions, team.masked) == (other.teams[name].actions, other.teams[name].masked)
        and team.encoder.is_like(other.teams[name].encoder)
        for name, team in first.teams.items()
    )


def probe_cache(session: Session) -> ProbeCache:
    """What random play has shown this command so far."""
    return session.cache.setdefault(ProbeCache, ProbeCache())


def _factory(
    session: Session, env: EnvConfig, images: Images, steps: int = PROBE_STEPS
) -> EnvFactory:
    factory = EnvFactory(
        id=env.id,
        kwargs=env.kwargs,
        scale_observations=env.scale_observations,
        atari=env.atari.model_dump(),
        apart=tuple(env.teams),
        wrappers=[(wrapper.id, wrapper.kwargs) for wrapper in env.wrappers],
        info_metrics=env.info_metrics,
        images=images,
        reset_options=env.reset_options,
        layout=Layout(env.action_bins, env.max_joint_actions),
        probe_steps=steps,
        probe_cache=probe_cache(session),
        call=partial(call_isolated, session),
    )
    # There is one factory for equal params, since finding its spec builds an instance.
    return session.cache.setdefault(repr(factory), factory)


def make_task(config: Config, session: Session | None = None, images: Images | None = None) -> Task:
    """Resolve the environment that the params name, and refuse params that do not fit it.

    Args:
        session: The session of the command. By default, the task has one of its own.
        images: The rule by which images are recognised. By default, that of `model.torso`.
    """
    env = config.env
    session = session or Session()
    images = images or _image_rule(config.model.torso)
    factory = _factory(session, env.as_scored, images)
    if config.train.is_offline:
        training_factory = _factory(session, env.as_scored, images, steps=0)
        spec = training_factory.spec
    else:
        training_factory = _factory(session, env, images)
        spec = factory.spec
    if not _has_same_spaces(spec, training_factory.spec):
        raise UserError(
            "env.wrappers: one that is train_only must keep the observations, actions and "
            "masks in their form, since the policy is scored without it."
        )
    players = _assign_players(env, spec)
    _check_turn_based(config, spec, players)
    if spec.one_instance and env.num_envs > 1:
        raise UserError(
            f"A second instance of {env.id} cannot be made while the first is open, and "
            f"env.num_envs asks for {env.num_envs}. Set it to 1, to play all episodes in turn."
        )
    if config.evaluate.reset_options_each and (reason := factory.why_no_options):
        raise UserError(f"evaluate.reset_options_each: {reason}.")
    task = Task(
        config=config,
        session=session,
        env=factory,
        training_env=training_factory,
        players=players,
        _replays=session.cache.setdefault(Replays, {}),
    )
    _check_teams(task, spec)
    for team in task.learned:
        check_network(config, spec.teams[team])
    return task


def _assign_players(env: EnvConfig, spec: EnvSpec) -> dict[str, str]:
    """Each team's player. Unless `env.teams` has a learner, the first team not in it learns."""
    teams = spec.teams
    if unknown := env.teams.keys() - teams.keys():
        team = next(iter(unknown))
        raise UserError(f"env.teams: {env.id} has no team {team!r}. It has: {', '.join(teams)}.")
    players = {team: env.teams.get(team, RANDOM) for team in teams}
    if LEARNED not in players.values():
        unassigned = [team for team in teams if team not in env.teams]
        if not unassigned:
            raise UserError("env.teams: at least one team must be learned.")
        players[unassigned[0]] = LEARNED
    return players


def _check_turn_based(config: Config, spec: EnvSpec, players: Mapping[str, str]) -> None:
    """Refuse params that are not defined for a turn-based game, if the environment is one."""
    if not spec.turn_based:
        return
    env = config.env
    if players["opponent"] == LEARNED:
        raise UserError(
            "env.teams: in a turn-based game, player learns by playing both sides. opponent only "
            "scores it, and is random or a policy file."
        )
    if config.model.recurrent != "none" or config.model.history_steps:
        key = "model.history" if config.model.history_steps else "model.recurrent"
        raise UserError(
            f"{key} is not defined for a turn-based game such as {env.id}: one network "
            "plays both sides, so each would remember what the other saw."
        )
    if config.agent.mixer != "independent":
        raise UserError(f"agent.mixer is for a team, and {env.id} is a game of two opponents.")


def _check_teams(task: Task, spec: EnvSpec) -> None:
    """Refuse params that ask of a team what its observations, actions or scripts cannot give."""
    config = task.config
    env = config.env
    teams = spec.teams
    if config.agent.random_shift and not all(teams[team].encoder.pixels for team in task.learned):
        raise UserError(
            f"agent.random_shift needs an observation that is one image, unlike {env.id}'s."
        )
    script_stands_in = len(task.learned) > 1 and env.stand_in == SCRIPTED
    for team, player in task.players.items():
        needs_script = player == SCRIPTED or (script_stands_in and player == LEARNED)
        if needs_script and not teams[team].scripted:
            raise UserError(f"env.teams: {env.id} has no script to play {team!r}.")
        if player == LEARNED and config.agent.mixer == "qmix" and not teams[team].state_size:
            raise UserError(f"agent.mixer: qmix needs a team game's state, and {env.id} has none.")
        actions = teams[team].actions
        clashing = not_for_factored_actions(task._model_for_actions, config.agent)
        if player == LEARNED and actions.is_factored and clashing:
            raise UserError(
                f"The {len(actions.parts)} parts of {env.id}'s action have Q-values of their own, "
                f"which is not defined together with {' or '.join(clashing)}. For that, "
                f"{actions.way_to_join}."
            )
