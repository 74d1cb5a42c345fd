import ale_py
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from qsweep.envs.atari import AtariGame, Protocol, make_atari
from qsweep.envs.catalogue import Environment
from qsweep.errors import UserError
from qsweep.pipeline.training.assembly import architecture_of, arithmetic
from qsweep.pipeline.training.loop import Batch
from qsweep.pipeline.training.scoring import final_figures
from qsweep.pipeline.training.setting import make_setting
from tests.training.runs import members_of, short_config

NOOP, FIRE, RIGHT = ale_py.Action.NOOP, ale_py.Action.FIRE, ale_py.Action.RIGHT


class Cartridge:
    """Stands in for ALE. It pays 4 and 7, loses a life after each, and flickers its top rows."""

    def __init__(self):
        self.ale, self.moves = self, []

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "RIGHT"]

    def reset(self, seed):
        pass

    def cloneState(self, include_rng):
        pass

    def restoreState(self, state):
        self.moves = []

    def getScreenDims(self):
        return 8, 8

    def getScreenGrayscale(self, screen):
        screen[:] = 0
        screen[len(self.moves) % 4] = len(self.moves) % 256

    def act(self, move):
        self.moves.append(move)
        return {8: 4, 24: 7}.get(len(self.moves), 0)

    def lives(self):
        return 2 - (len(self.moves) >= 12) - (len(self.moves) >= 28)

    def game_over(self, with_truncation):
        return not self.lives()


def fake_game(cartridge=None, **protocol):
    plain = {"screen_size": 8, "noop_max": 0, "sticky_actions": 0, "press_fire": False}
    return AtariGame(cartridge or Cartridge(), Protocol(**plain | protocol))


def test_the_last_two_frames_are_pooled_and_stacked():
    game = fake_game(frame_stack=3)
    first, _ = game.reset(seed=0)
    second, *_ = game.step(0)
    assert first[:, :4, 0].tolist() == [[0, 1, 2, 0]] * 3
    assert second[:, :4, 0].tolist() == [[0, 1, 2, 0], [0, 1, 2, 0], [0, 5, 6, 0]]


@pytest.mark.parametrize("press_fire", [False, True])
def test_fire_is_pressed_before_each_life(press_fire):
    game = fake_game(cartridge := Cartridge(), press_fire=press_fire)
    game.reset(seed=0)
    for _ in range(3):
        game.step(2)
    pressed = [FIRE] * 4 + [RIGHT] * 8 + [FIRE] * 4 + [RIGHT] * 4
    assert cartridge.moves == [NOOP] * 2 + (pressed if press_fire else [RIGHT] * 12)


def test_no_op_starts_vary_up_to_their_limit():
    game, counts = fake_game(cartridge := Cartridge(), noop_max=3), set()
    for seed in range(40):
        game.reset(seed=seed)
        counts.add(len(cartridge.moves) - 2)
    assert counts == {0, 1, 2, 3}


def test_a_sticky_frame_repeats_the_move_before():
    game = fake_game(cartridge := Cartridge(), sticky_actions=0.25, frame_skip=1)
    game.reset(seed=0)
    for _ in range(2000):
        game.step(2 if cartridge.moves[-1] == NOOP else 0)
    moves = np.array([move == NOOP for move in cartridge.moves])
    assert np.mean(moves[1:] == moves[:-1]) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("for_learning", [False, True])
def test_clipping_and_lost_lives_affect_learning_only(for_learning):
    values = {
        "env.id": f"{__name__}:fake_game",
        "env.kwargs": {"life_loss_ends_return": for_learning},
        "env.num_envs": 1,
        "agent.clip_rewards": for_learning,
        "agent.gamma": 0.5,
        "train.total_steps": 7,
        "train.eval_every_steps": 7,
    }
    batch = Batch(members_of(short_config(values), [0]))
    with arithmetic(1):
        (row,) = (event.row for event in batch.run() if hasattr(event, "row"))
    assert (row["episodes"], row["return"], row["eval_return"]) == (1, 11, 11)
    replay, places = batch._learners["agent"].replay, np.arange(7)[None]
    paid, discount = (
        replay.gather(name, places).ravel().tolist() for name in ("return", "discount")
    )
    assert paid == ([0, 1, 0, 0, 0, 1, 0] if for_learning else [0, 4, 0, 0, 0, 7, 0])
    assert discount == [0.5, 0.5, 0 if for_learning else 0.5, 0.5, 0.5, 0.5, 0]


@pytest.mark.parametrize(
    "name", ["ALE/Pong-v5", "Pong-v4", "PongNoFrameskip-v4", "ale_py:ALE/Pong-v5", "ALE/Pong"]
)
def test_frames_are_skipped_exactly_once_whatever_the_id(name):
    game = Environment(name, atari={"frame_skip": 3}).make_one()
    assert game.reset(seed=0)[0].shape == (4, 84, 84)
    emulator = game.unwrapped._emulator
    before = emulator.getEpisodeFrameNumber()
    for _ in range(5):
        game.step(0)
    assert emulator.getEpisodeFrameNumber() - before == 15
    assert emulator.getFloat("repeat_action_probability") == 0


def test_options_that_would_skip_twice_are_refused():
    with pytest.raises(UserError, match=r"env\.atari\.frame_skip"):
        Environment("ALE/Pong-v5", {"frameskip": 4}).make_one()


@pytest.mark.parametrize("name", ["Breakout", "Pong", "MsPacman", "Seaquest"])
def test_an_episode_depends_only_on_its_seed_and_actions(name):
    game = make_atari(f"ALE/{name}-v5", Protocol(noop_max=3, press_fire=name != "Pong"), {})

    def play(seed, steps):
        told = [game.reset(seed=seed)[0].tobytes()]
        for action in np.random.default_rng(0).integers(game.action_space.n, size=steps):
            observation, *rest = game.step(action)
            told.append((observation.tobytes(), rest))
        return told

    first = play(1, 80)
    assert play(2, 133)[:81] != first
    assert play(1, 80) == first


def test_a_still_policy_cannot_hang_evaluation(monkeypatch):
    """Breakout waits for FIRE for ever, so only the limit on a game's frames ends this."""
    monkeypatch.setattr("qsweep.envs.atari.MOST_FRAMES_A_GAME", 600)
    values = {"env.id": "ALE/Breakout-v5", "env.atari": {"press_fire": False, "screen_size": 9}}
    setting = make_setting(short_config(values | {"evaluate": {"episodes": 1}}))
    shapes = architecture_of(setting, "agent").layout.shapes
    still = {name: np.zeros(shape) for name, shape in shapes.items()}
    (figures,) = final_figures(setting, [{"agent": still}])
    assert (figures["length"].item(), figures["capped"].item()) == (150, 1)


def test_gymnasiums_checker_passes_and_pictures_are_in_colour():
    game = make_atari("ALE/Breakout-v5", Protocol(), {}, "rgb_array").unwrapped
    check_env(game, skip_render_check=True, skip_close_check=True)
    picture = game.render()
    assert picture.shape == (210, 160, 3)
    assert (picture[..., 0] != picture[..., 2]).any()
