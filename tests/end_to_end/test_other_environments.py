"""Other people's environments give the right score, or a message that names the way out."""

from pathlib import Path

import numpy as np
import pytest

import qsweep
from qsweep import UserError
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.stages.environment_setup import environment_setup
from qsweep.pipeline.task.env_warnings import warn_about_environment
from qsweep.pipeline.task.task import make_task
from tests.envs.others import Licensed, other
from tests.helpers import frames_of, interrupted, read_json, rows, tiny


def config_of(name, changes=None, **kwargs):
    own = {"env.id": other(name), "env.kwargs": kwargs, "train.seeds": [0]}
    return tiny(changes=own | {"evaluate.max_episode_steps": None} | (changes or {}))


def random_metrics(name, changes=None, **kwargs):
    return random_score(make_task(config_of(name, changes, **kwargs)))


def warnings_about(config, caplog):
    warn_about_environment(make_task(config))
    return caplog.text


@pytest.mark.parametrize(
    ("name", "kwargs", "length"),
    [("Sides", {"steps": 1200}, 1200), ("limited_inside", {"limit": 1500}, 1500)],
)
def test_an_episode_that_ends_is_scored_whole(name, kwargs, length, caplog):
    config = config_of(name, **kwargs)
    training = qsweep.train(config)
    assert float(rows(training.curves)[-1]["eval_length"]) == length
    assert qsweep.evaluate(config).iqm["length"].value == length
    assert "cut off" not in caplog.text


@pytest.mark.parametrize(("steps", "cap", "length"), [(None, None, 1000), (50, 20, 20)])
def test_any_cut_is_warned_of_once_with_the_key(steps, cap, length, caplog):
    assert (
        random_metrics("Sides", {"evaluate.max_episode_steps": cap}, steps=steps)["length"]
        == length
    )
    (warning,) = caplog.messages
    assert f"after {length:,} steps" in warning and "evaluate.max_episode_steps" in warning


@pytest.mark.parametrize("form", ["method", "attribute", "plural", "observation"])
def test_a_mask_in_any_usual_form_is_obeyed(form):
    assert random_metrics("masked", form=form)["return"] == 6


def test_a_mask_that_comes_late_is_obeyed():
    spec = make_task(config_of("masked", form="late")).spec
    assert spec.teams["agent"].masked


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        (config_of("masked", form="observation"), "set agent.use_action_mask: false"),
        (config_of("masked", form="unread"), "legal_moves, which is not obeyed"),
        (config_of("normalised", kind="rewards"), "NormalizeReward, which is left out"),
        (config_of("Unseeded", source="system"), "seeds will not repeat"),
        (config_of("Remembers"), "carries state from one episode to the next"),
        (config_of("Camera"), "shape (36, 36, 3) and type float32"),
        (config_of("Camera", in_dict=True), "observation['eye'], which is flattened"),
        (config_of("Bids"), "-S env.teams.player_1=random"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_may_mislead_is_said_before_training(config, warning, caplog):
    assert warning in warnings_about(config, caplog)
    assert len(caplog.messages) == 1


def test_an_environment_that_keeps_the_rules_gets_no_warning(caplog):
    environment_setup(config_of("Sides"))
    assert not caplog.messages


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (config_of("masked", form="numbers"), "a 1 or a 0 for each of the 2 actions"),
        (config_of("masked", form="logits"), "a 1 or a 0 for each of the 2 actions"),
        (config_of("normalised", kind="observations"), "NormalizeObservation.*scale_observations"),
        (config_of("normalised", kind="clipped rewards"), "NormalizeReward.*agent.reward_scale"),
        (config_of("Licensed"), "env.num_envs asks for 4"),
        (config_of("Licensed", licences=3), "instance 4 of 4.*\n?.*env.num_envs"),
        (config_of("vectorised"), "must have a parameter num_envs"),
        (tiny("pong", {"env.kwargs.obs_type": "ram"}), "a factory that returns gymnasium.make"),
        *(
            (config_of("old", flaw=flaw, wrapped=wrapped), "old Gym API")
            for flaw in ("no seed", "no info", "four values")
            for wrapped in (False, True)
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_with_the_way_out(config, message):
    with pytest.raises(UserError, match=message):
        qsweep.train(config)
    assert Licensed.open_now == 0


def test_scores_are_in_the_tasks_own_units():
    many = {"env.baseline_episodes": 30}
    plain = random_metrics("Sides", many)
    for kind in ("rewards", "frozen"):
        assert random_metrics("normalised", many, kind=kind) == plain


@pytest.mark.parametrize(
    "generator",
    ["numpy", "python", "torch", "space", "module", "attribute", "nested", "ignored seed"],
)
def test_a_seed_repeats_and_resumes_whatever_generator_is_drawn_from(generator, caplog):
    config = config_of("Unseeded", source=generator)
    expected = qsweep.train(config, "alone").policies[0].read_bytes()
    among = config_of("Unseeded", {"train.seeds": [3, 0]}, source=generator)
    interrupted(among, at_step=100, seed=0)
    assert qsweep.train(among).policies[0].read_bytes() == expected
    assert not caplog.messages
    assert 0 < random_score(make_task(config))["return"] < 7


def test_the_callers_generators_are_left_as_they_were():
    task = make_task(config_of("Unseeded", source="numpy"))
    np.random.seed(5)  # noqa: NPY002
    random_score(task)
    assert np.random.random() == np.random.RandomState(5).random()  # noqa: NPY002


def test_a_named_torso_takes_a_float_image():
    config = config_of("Camera", {"model.torso": "small", "agent.learning_rate": 1e-2})
    policy = qsweep.load_policy(qsweep.train(config).policies[0])
    assert make_task(config).spec.teams["agent"].encoder.shape == (3, 36, 36)
    assert [policy.act(np.full((36, 36, 3), side, np.float32)) for side in (0, 1)] == [0, 1]


def test_a_single_instance_trains_and_scores_as_a_free_one_does():
    one, results = {"env.num_envs": 1, "evaluate.episodes": 5}, []
    for name, kwargs in (("Licensed", {}), ("Sides", {"steps": 7})):
        config = config_of(name, one, **kwargs)
        environment_setup(config, name)
        curves = qsweep.train(config, name).curves.read_bytes()
        results.append(
            (curves, qsweep.evaluate(config, name).by_seed, len(qsweep.render(config, name)))
        )
    assert results[0] == results[1]


def test_a_factory_without_render_mode_gives_a_video_of_the_q_values(caplog):
    config = config_of("no_arguments")
    qsweep.train(config)
    (video,) = qsweep.render(config)
    assert len(frames_of(video)) > 5
    assert "must take render_mode" in caplog.text


def test_one_side_of_a_zero_sum_game_is_scored_against_the_other():
    learning = {"train.total_steps": 1000, "agent.learning_rate": 1e-2, "evaluate.episodes": 300}
    config = config_of("Bids", learning | {"env.teams.player_1": "random"})
    policy = qsweep.train(config).policies[0]
    assert qsweep.evaluate(config).iqm["return"].value == pytest.approx(2 / 3, abs=0.08)
    mirror = config_of("Bids", learning | {"env.teams.player_1": str(policy)})
    assert qsweep.evaluate(mirror).iqm["return"].value == 0


def test_players_that_are_done_do_not_keep_a_game_going():
    sides = {"env.teams.player_1": "random", "env.baseline_episodes": 40}
    assert random_metrics("Bids", sides, rounds=[2, 5])["length"] == 5
    config = config_of("Bids", sides | {"train.log_episodes": True}, rounds=[1, 5])
    qsweep.train(config)
    assert {row["return"] for row in rows("outputs/train/episodes.csv")} == {"-1.0", "0.0", "1.0"}


def test_the_environments_package_is_recorded():
    environment_setup(tiny("lunar-lander"))
    versions = read_json(Path("outputs/environment/environment.json"))["versions"]
    assert "box2d" in map(str.lower, versions)


def test_a_mask_that_comes_too_late_to_be_obeyed_is_refused_unless_masks_are_off():
    with pytest.raises(qsweep.UserError, match="too late to be obeyed"):
        qsweep.train(config_of("masked", form="too late"))
    assert qsweep.train(
        config_of("masked", {"agent.use_action_mask": False}, form="too late")
    ).policies
