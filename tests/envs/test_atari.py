import platform

import ale_py
import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks.atari_games import deal
from qsweep.envs.adapters.area_resize import area_resize
from qsweep.envs.adapters.atari import AtariGame, Protocol, make_atari
from qsweep.envs.registry import EnvFactory
from qsweep.errors import UserError
from qsweep.models.replay.returns import ReturnRule
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.task.policies import policy_bytes
from tests.training.runs import trainer_of

NOOP, FIRE, RIGHT = ale_py.Action.NOOP, ale_py.Action.FIRE, ale_py.Action.RIGHT


class Cartridge:
    """Stands in for ALE. It pays 4 and 7, loses a life after each, and flickers its top rows."""

    def __init__(self):
        self.ale, self.moves, self.spec = self, [], None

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

    def game_truncated(self):
        return False


def fake_game(cartridge=None, **protocol):
    plain = {"screen_size": 8, "noop_max": 0, "sticky_actions": 0, "press_fire": False}
    return AtariGame(cartridge or Cartridge(), Protocol(**plain | protocol))


class EveryOther(gymnasium.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        return first if first[2] else self.env.step(action)


class Watched(gymnasium.ObservationWrapper):
    """Dims every other observation, and keeps all that it has shown."""

    def observation(self, stack):
        SHOWN.append(stack // (1 + len(SHOWN) % 2))
        return SHOWN[-1]


SHOWN = []


def wrapped_game(skips):
    return Watched(EveryOther(fake_game()) if skips else fake_game())


@pytest.mark.parametrize("skips", [False, True])
def test_replay_returns_what_the_agent_saw_whatever_wraps_the_game(skips):
    values = {"env.id": f"{__name__}:wrapped_game", "env.kwargs.skips": skips, "env.num_envs": 1}
    with trainer_of(values | {"train.total_steps": 3}) as trainer:
        list(trainer.run())
    replay = trainer.agents["agent"].replay
    stored = replay.batch(replay.stored_slots(), ReturnRule(0.5, 1))
    np.testing.assert_array_equal(stored.observation, SHOWN[-4:-1])
    np.testing.assert_array_equal(stored.next_observation, SHOWN[-3:])


def clipped_game():
    return gymnasium.wrappers.ClipReward(gymnasium.wrappers.TimeLimit(fake_game(), 9), 0, 1)


def test_frames_are_still_stored_once_under_wrappers_that_leave_them_alone():
    assert EnvFactory(f"{__name__}:clipped_game").spec.teams["agent"].stacked_frames


def test_ales_own_frame_limit_truncates():
    protocol = Protocol(noop_max=0, press_fire=False)
    game = make_atari("ALE/Pong-v5", protocol, {"max_num_frames_per_episode": 400})
    for seed in range(2):
        game.reset(seed=seed)
        endings = [game.step(0)[2:4] for _ in range(100)]
        assert endings == [(False, False)] * 99 + [(False, True)]


@pytest.mark.parametrize("height", [210, 160, 164, 250, 111])
def test_resizing_is_opencvs_area_average(height):
    image = np.random.default_rng(height).integers(256, size=(height, 160), dtype=np.uint8)
    for size in range(8, 257, 4):
        expected = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA).astype(int)
        # On ARM, OpenCV itself rounds a few pixels the other way.
        allowed = 0 if platform.machine() == "x86_64" else 1
        assert np.abs(area_resize(image, size) - expected).max() <= allowed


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
    with trainer_of(values) as trainer:
        list(trainer.run())
    (row,), replay = trainer.curve, trainer.agents["agent"].replay
    assert (row["episodes"], row["return"], row["eval_return"]) == (1, 11, 11)
    stored = replay.batch(replay.stored_slots(), ReturnRule(0.5, 1))
    paid, discount = stored.reward.tolist(), stored.discount.tolist()
    assert paid == ([0, 1, 0, 0, 0, 1, 0] if for_learning else [0, 4, 0, 0, 0, 7, 0])
    assert discount == [0.5, 0.5, 0 if for_learning else 0.5, 0.5, 0.5, 0.5, 0]


@pytest.mark.parametrize(
    "name", ["ALE/Pong-v5", "Pong-v4", "PongNoFrameskip-v4", "ale_py:ALE/Pong-v5", "ALE/Pong"]
)
def test_frames_are_skipped_exactly_once_whatever_the_id(name):
    game = EnvFactory(name, atari={"frame_skip": 3}).make_single()
    assert game.reset(seed=0)[0].shape == (4, 84, 84)
    emulator = game.unwrapped._emulator
    before = emulator.getEpisodeFrameNumber()
    for _ in range(5):
        game.step(0)
    assert emulator.getEpisodeFrameNumber() - before == 15
    assert emulator.getFloat("repeat_action_probability") == 0


def test_options_that_would_skip_twice_are_refused():
    with pytest.raises(UserError, match=r"env\.atari\.frame_skip"):
        EnvFactory("ALE/Pong-v5", {"frameskip": 4}).make_single()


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
    monkeypatch.setattr("qsweep.envs.adapters.atari.MAX_FRAMES_A_GAME", 600)
    values = {"env.id": "ALE/Breakout-v5", "env.atari": {"press_fire": False, "screen_size": 9}}
    with trainer_of(values | {"evaluate": {"episodes": 1}}) as trainer:
        trainer.agents["agent"].learner.optimizer.flat_params.zero_()
        metrics = final_metrics(trainer.task, policy_bytes(trainer.task, trainer.weights()))
    assert (metrics["length"].item(), metrics["capped"].item()) == (150, 1)


def test_gymnasiums_checker_passes_and_images_are_in_colour():
    game = make_atari("ALE/Breakout-v5", Protocol(), {}, "rgb_array").unwrapped
    check_env(game, skip_render_check=True, skip_close_check=True)
    image = game.render()
    assert image.shape == (210, 160, 3)
    assert (image[..., 0] != image[..., 2]).any()


@pytest.mark.parametrize(
    ("game", "varies"),
    [("YarsRevenge", True), ("Assault", True), ("Qbert", False), ("Breakout", False)],
)
def test_games_are_dealt_as_ale_deals_them_and_fixed_by_their_seeds(game, varies):
    dealt = deal(f"ALE/{game}-v5")
    assert (dealt.by_ale > 3, dealt.by_qsweep > 3, dealt.is_fixed_by_seed) == (varies, varies, True)
