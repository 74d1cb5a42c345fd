"""An ALE game with the usual DQN preprocessing, and raw rewards over whole games."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import ale_py
import gymnasium
import numpy as np

from qsweep.envs.adapters.area_resize import area_resize
from qsweep.envs.adapters.gymnasium import LIFE_LOST
from qsweep.errors import UserError

EMULATOR_FRAMES_PER_SECOND = 60
MAX_FRAMES_A_GAME = 108_000
OWN_SETTINGS = {
    "frameskip": "env.atari.frame_skip",
    "repeat_action_probability": "env.atari.sticky_actions",
}
ONE_START = """
    alien asterix asteroids atlantis bank_heist battle_zone bowling boxing breakout
    centipede crazy_climber defender double_dunk enduro gopher gravitar jamesbond kangaroo
    kung_fu_master montezuma_revenge ms_pacman name_this_game phoenix pitfall pong riverraid
    road_runner robotank skiing space_invaders star_gunner tutankham up_n_down venture
    video_pinball wizard_of_wor zaxxon
""".split()  # noqa: SIM905
"""The games that ALE starts alike every time, and that a snapshot restores exactly."""
MAX_PRELUDE_FRAMES = 256

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
_power_on_states: dict[str, ale_py.ALEState] = {}


@dataclass(frozen=True)
class Protocol:
    """How a game is preprocessed and played. The fields are the keys of `env.atari`."""

    frame_skip: int = 4
    screen_size: int = 84
    crop_top: int = 0
    crop_bottom: int = 0
    frame_stack: int = 4
    noop_max: int = 30
    sticky_actions: float = 0.25
    press_fire: bool = True
    life_loss_ends_return: bool = False


def make_atari(
    game_id: str, protocol: Protocol, kwargs: Mapping[str, Any], render_mode: str | None = None
) -> gymnasium.Env[Any, Any]:
    """An ALE game under this protocol, with a time limit.

    Args:
        game_id: Names only the game. Frame skipping and sticky actions are the protocol's,
            whatever the id's form.
        kwargs: Passed on to `gymnasium.make`, except that `max_episode_steps` sets the limit.
    """
    if "obs_type" in kwargs:
        raise UserError(
            "env.kwargs.obs_type cannot be set, as an ALE id always gives preprocessed grey "
            "screens. For RAM or colour, set env.id to module:function, with a factory that "
            f"returns gymnasium.make({game_id!r}, obs_type={kwargs['obs_type']!r})."
        )
    conflicts = OWN_SETTINGS.keys() & kwargs.keys()
    if conflicts:
        name = next(iter(conflicts))
        raise UserError(
            f"env.kwargs.{name} would undo the preprocessing: see {OWN_SETTINGS[name]}."
        )
    options = dict(kwargs)
    limit = options.pop("max_episode_steps", MAX_FRAMES_A_GAME // protocol.frame_skip)
    raw = gymnasium.make(game_id, frameskip=1, repeat_action_probability=0.0, **options)
    settings = raw.spec.kwargs if raw.spec else {}
    is_standard = settings.get("mode") is None and settings.get("difficulty") is None
    has_one_start = is_standard and settings["game"] in ONE_START
    game = AtariGame(raw.unwrapped, protocol, render_mode, has_one_start)
    game.spec = raw.spec
    return gymnasium.wrappers.TimeLimit(game, limit)


def _power_on_state(raw: Any) -> ale_py.ALEState:
    """A cached snapshot of the game's start, as reloading a cartridge takes a tenth of a second."""
    cartridge = repr(raw.spec)
    if cartridge not in _power_on_states:
        raw.reset(seed=0)
        _power_on_states[cartridge] = raw.ale.cloneState(include_rng=True)
    return _power_on_states[cartridge]


class AtariGame(gymnasium.Env[np.ndarray, Any]):
    """A preprocessed ALE game, in which a seed fixes the whole episode.

    It drives the emulator itself, since ALE's own sticky actions hide state that no seed resets.
    """

    def __init__(
        self,
        raw: Any,
        protocol: Protocol,
        render_mode: str | None = None,
        has_one_start: bool = True,
    ) -> None:
        self._emulator = raw.ale
        self._protocol = protocol
        self.render_mode = render_mode
        self._meanings = raw.get_action_meanings()
        self._moves = [getattr(ale_py.Action, meaning) for meaning in self._meanings]
        self._fires = protocol.press_fire and "FIRE" in self._meanings
        self.qsweep_protocol = {"atari": asdict(protocol), "scores": "raw rewards of whole games"}
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": EMULATOR_FRAMES_PER_SECOND / protocol.frame_skip,
        }
        shape = (protocol.frame_stack, protocol.screen_size, protocol.screen_size)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._moves))
        self._screens = np.zeros((2, *self._emulator.getScreenDims()), np.uint8)
        self._raw = raw
        self._restart = (
            partial(raw.ale.restoreState, _power_on_state(raw)) if has_one_start else self._deal
        )

    def get_action_meanings(self) -> list[str]:
        """A name for each action."""
        return self._meanings

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._restart()
        self._held = ale_py.Action.NOOP
        """The move of the last frame, which a sticky frame repeats."""
        self._unpaid = 0.0
        """The reward that no step has returned yet."""
        # A snapshot holds no screen, so two frames are always played to draw a new one.
        noops = 2 + int(self.np_random.integers(self._protocol.noop_max + 1))
        self._play(ale_py.Action.NOOP, noops)
        self._serve()
        self._lives = self._emulator.lives()
        self._stack = np.stack([self._frame()] * self._protocol.frame_stack)
        return self._stack, {}

    def _deal(self) -> None:
        """Start a game as ALE does after another, but from this episode's seed alone.

        Games take their luck from the console's timer, and from what the game before left in RAM.
        """
        emulator = self._emulator
        generator = self.np_random
        emulator.setInt("system_random_seed", int(generator.integers(2**31)))
        self._raw.load_game()
        emulator.reset_game()
        prelude_frames = 1 + generator.integers(MAX_PRELUDE_FRAMES)
        for move in generator.integers(len(self._moves), size=prelude_frames):
            emulator.act(self._moves[move])
        emulator.reset_game()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._play(self._moves[action], self._protocol.frame_skip, self._protocol.sticky_actions)
        life_lost = self._emulator.lives() < self._lives
        if life_lost:
            self._serve()
        self._lives = self._emulator.lives()
        self._stack = np.concatenate([self._stack[1:], self._frame()[None]])
        reward = self._unpaid
        self._unpaid = 0.0
        info = {LIFE_LOST: True} if life_lost and self._protocol.life_loss_ends_return else {}
        terminated = self._emulator.game_over(with_truncation=False)
        return self._stack, reward, terminated, self._emulator.game_truncated(), info

    def _serve(self) -> None:
        """Press FIRE, for which some games would wait for ever before each life."""
        if self._fires:
            self._play(ale_py.Action.FIRE, self._protocol.frame_skip)

    def _play(self, move: ale_py.Action, frames: int, stickiness: float = 0.0) -> None:
        """Hold a move for some frames, adding up their rewards and keeping the last two screens."""
        for frames_left in reversed(range(frames)):
            if not stickiness or self.np_random.random() >= stickiness:
                self._held = move
            self._unpaid += self._emulator.act(self._held)
            if frames_left < len(self._screens):
                self._emulator.getScreenGrayscale(self._screens[frames_left])

    def _frame(self) -> np.ndarray:
        """The brighter of the last two screens, since some sprites are drawn on every other."""
        screen = np.maximum(*self._screens) if self._protocol.frame_skip > 1 else self._screens[0]
        screen = screen[self._protocol.crop_top : len(screen) - self._protocol.crop_bottom]
        return area_resize(screen, self._protocol.screen_size)

    def render(self) -> Any:
        return self._emulator.getScreenRGB()
