"""Keys and values that are refused before any work starts."""

import re
import subprocess
import sys

import pytest

from qsweep import UserError, load_config
from qsweep.pipeline.config.explain import OTHER_NAMES
from qsweep.pipeline.config.keys import all_fields
from qsweep.pipeline.config.space import read_space


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("agent.gama=0.9", "agent.gama is not a params key. Did you mean agent.gamma?"),
        ("agnet.gamma=0.9", "Did you mean agent?"),
        ("train.gamma=0.9", "Did you mean agent.gamma?"),
        ("agent.epsilon.Start=1", "Did you mean agent.epsilon.start?"),
        ("render.zzz=1", "The keys there are episodes, format."),
        ("agent.gamma=9.9", "agent.gamma: 9.9 must be at least 0 and at most 1."),
        ("agent.gamma=0,9", "agent.gamma: '0,9' must be a number (write it without commas"),
        ("agent.gamma=.nan", "agent.gamma: nan must be a finite number"),
        ("agent.gamma=true", "agent.gamma: True must be a number"),
        ("agent.gamma=", "agent.gamma: None must be a valid number"),
        ("agent.gamma", "-S takes key=value"),
        ("agent.gamma.low=1", "gamma is a value and not a section"),
        ("agent.reward_scale=0", "agent.reward_scale: 0 must be a number above 0, or auto."),
        ("agent.reward_scale=.inf", "must be a number above 0, or auto."),
        ("env.scale_observations=max", "'max' must be true or false, or auto."),
        ("agent.reward_scale=2 model.value_min=10", "value_min 10.0 must be below model.value_max"),
        ("agent.batch_size=1.5", "agent.batch_size: 1.5 must be a valid integer"),
        ("agent.loss=l2", "agent.loss: 'l2' must be 'huber' or 'mse'"),
        ("agent.epsilon=0.1", "agent.epsilon: 0.1 must be a section of keys"),
        ("model.hidden=64", "model.hidden: 64 must be a list"),
        ("train.seeds=[1,1]", "lists seed 1 more than once"),
        ("train.seeds=[]", "train.seeds: [] "),
        ("train.seeds=[-1]", "train.seeds.0: -1 must be greater than or equal to 0"),
        ("train.total_steps=null", "total_steps and total_episodes cannot both be null"),
        ("train.total_steps=1e12", "raise log_every_steps"),
        ("tracking.run_name=2024", "tracking.run_name: 2024 must be text: put it in quotes"),
        ("env.kwargs.render_mode=human", "leave render_mode out of kwargs"),
        ("env.kwargs.gravity=.inf", "env.kwargs"),
        ("agent.learner=online", "agent.learner: online is not defined together with agent.n_step"),
        ("agent.target=none agent.double=true", "none is not defined together with agent.double"),
        ("agent.mixer=vdn model.distribution=c51", "vdn is not defined together with model.distr"),
        ("model.heads=4 model.distribution=iqn", "heads: 4 is not defined together with model.dis"),
        ("model.heads=4 agent.munchausen.enabled=true", "together with agent.munchausen.enabled"),
        ("model.heads=4 agent.mixer=qmix", "qmix is not defined together with model.heads"),
        ("model.heads=4 agent.learner=online", "online is not defined together with model.heads"),
        *[
            (f"agent.algorithm=expected_sarsa {also}", f"sarsa is not defined together with {name}")
            for also, name in {
                "agent.n_step=null": "agent.n_step: null (set it to 1)",
                "agent.mixer=qmix": "agent.mixer: qmix",
                "agent.munchausen.enabled=true": "agent.munchausen.enabled",
                "agent.learner=online": "agent.learner: online",
                "model.heads=4": "model.heads",
            }.items()
        ],
        ("model.recurrent=gru agent.replay_steps=150", "agent.replay_steps must be at least 1536"),
        (
            "model.recurrent=gru agent.learner=online agent.n_step=1 agent.online.minibatches=65",
            "agent.online.minibatches cannot exceed env.num_envs",
        ),
        ("agent.replay_steps=100", "agent.batch_size 128 exceeds agent.replay_steps 100"),
    ],
)
def test_a_mistake_is_explained(overrides, message):
    base = ["agent.n_step=3", "agent.batch_size=128"]
    with pytest.raises(UserError) as refusal:
        load_config(preset="cartpole", overrides=base + overrides.split())
    assert message in str(refusal.value)


def test_a_misspelt_preset_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean cartpole"):
        load_config(preset="cartpol")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("--help", 0, "render-rollouts"),
        ("run --preset cartpole -S agent.gamma=9.9", 2, "Error: agent.gamma: 9.9 must be"),
    ],
)
def test_help_and_refusals_import_nothing_heavy_and_write_nothing(
    arguments, code, message, tmp_path
):
    command = [sys.executable, "-X", "importtime", "-m", "qsweep", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == code
    assert message in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "mlflow", "optuna", "gymnasium"}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "overrides",
    [
        ["agent.epsilon.schedule=COSINE", "agent.loss=MSE", "render.format=Gif"],
        ["model.torso=Nature", "env.teams.prey=SCRIPTED", "sweep.metric=Length"],
    ],
    ids=str,
)
def test_choices_are_read_in_any_letter_case(overrides):
    lower = load_config(preset="maze", overrides=[text.lower() for text in overrides])
    assert load_config(preset="MAZE", overrides=overrides) == lower


def test_swept_choices_are_read_in_any_letter_case():
    space = read_space({"model.distribution": {"choices": ["C51", "None"]}})
    assert space["model.distribution"].values == ["c51", "none"]


@pytest.mark.parametrize("text", ["run #2", "#2", "a#b # c", "&more", "*best*", "!", "@home"])
def test_text_after_s_stays_text(text):
    overrides = [f"tracking.run_name={text}", "env.kwargs.rows=[a #1, '#.#']"]
    config = load_config(preset="cartpole", overrides=overrides)
    assert (config.tracking.run_name, config.env.kwargs) == (text, {"rows": ["a #1", "#.#"]})


def test_the_names_of_other_libraries_lead_to_real_keys():
    for theirs, ours in OTHER_NAMES.items():
        assert set(re.findall(r"\w+(?:\.\w+)+", ours)) <= dict(all_fields()).keys()
        with pytest.raises(UserError, match=f"Did you mean {ours}"):
            load_config(preset="cartpole", overrides={f"agent.{theirs}": 1})
