"""The four stages, and the commands that use what they wrote."""

import json
import logging
import os
import shutil
from pathlib import Path

import gymnasium
import mlflow
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import qsweep
from benchmarks.kills import files_in
from qsweep.envs.canvas import Window
from qsweep.pipeline.cli.app import build_app
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.rendering.play import play
from qsweep.pipeline.rendering.q_panel import PANEL_WIDTH
from tests.end_to_end.projects import git
from tests.helpers import FIXTURES, frames_of, read_json, rows, run_stages, tiny
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name
from tests.training.toys import Chain, toy

TRACKED = {"tracking.enabled": True, "tracking.run_name": "run"}


def outputs_in(out):
    return {name: data for name, data in files_in(out).items() if not name.startswith(".qsweep")}


def check_video(video, episode):
    """It shows evaluate's episode, with a game on the left and the chosen action on the right."""
    frames = frames_of(video)
    assert len(frames) == int(episode["length"]) + 1
    game, panel = np.split(frames[0].astype(int), [-PANEL_WIDTH], axis=1)
    assert game.std() > 10
    assert (np.abs(panel - (0xE8, 0x87, 0x1E)).max(2) < 20).sum() > 100


def test_files_are_as_documented_and_repeat_to_the_byte(caplog, tmp_path):
    caplog.set_level(logging.INFO, "qsweep")
    out = run_stages(tiny())
    files = outputs_in(out)
    assert {
        "environment/environment.json",
        "train/seed-0/policy.safetensors",
        "train/seed-1/policy.safetensors",
        "train/curves.csv",
        "evaluate/metrics.json",
        "evaluate/learning-curve.png",
    } < files.keys()
    assert files["train/curves.csv"].startswith(b"seed,step,")
    assert files["evaluate/episodes.csv"].startswith(b"seed,episode,return,length,capped\n")
    assert outputs_in(run_stages(tiny(), tmp_path / "else where é")) == files
    assert not Path("mlflow.db").exists()

    environment = read_json(out / "environment/environment.json")
    assert (environment["step_limit"], environment["step_cap"]) == (500, 12)
    assert environment["versions"]["gymnasium"] == gymnasium.__version__
    episodes, metrics = (
        rows(out / "evaluate/episodes.csv"),
        read_json(out / "evaluate/metrics.json"),
    )
    assert metrics["random_return"] == environment["random_policy"]["return"]
    assert metrics["return"]["mean"] == pytest.approx(
        np.mean([float(e["return"]) for e in episodes])
    )
    capped = [episode for episode in episodes if episode["capped"] == "1"]
    assert {episode["length"] for episode in capped} == {"12"}
    assert metrics["capped_episodes"] == len(capped)
    assert f"{len(capped)} of 6 episodes lasted until the time limit" in caplog.text
    check_video(out / "rollouts/seed-0-episode-0.mp4", episodes[0])


def test_scores_are_those_of_the_policy_in_plain_gymnasium():
    out = shutil.copytree(FIXTURES / "v1", Path("outputs"))
    evaluation = qsweep.evaluate(tiny(changes={"evaluate.max_episode_steps": None}))
    episodes = rows(evaluation.folder / "episodes.csv")
    assert len(episodes) == 6
    for episode in episodes:
        policy = qsweep.load_policy(out / f"train/seed-{episode['seed']}/policy.safetensors")
        game, total, ended = gymnasium.make("CartPole-v1"), 0, False
        observation, _ = game.reset(seed=256 * int(episode["seed"]) + int(episode["episode"]))
        while not ended:
            observation, reward, terminated, truncated, _ = game.step(policy.act(observation))
            total, ended = total + reward, terminated or truncated
        assert total == float(episode["return"])


def test_the_maze_reports_routes_and_a_rerun_leaves_nothing_stale(monkeypatch):
    changes = {"train.total_steps": 2000, "model.hidden": [32], "agent.batch_size": 64}
    changes |= {"train.log_every_steps": 500, "train.eval_every_steps": 0, "render.episodes": 2}
    out = run_stages(tiny("maze", changes))
    routes = {row["room"]: row for row in rows(out / "evaluate/routes.csv") if row["seed"] == "0"}
    assert (routes["0"]["route"], routes["1"]["route"]) == ("0 > 4 > 5", "1 > 5")
    assert read_json(out / "evaluate/metrics.json")["seeds_with_shortest_routes"] == 2
    check_video(out / "rollouts/seed-0-episode-1.mp4", rows(out / "evaluate/episodes.csv")[1])

    monkeypatch.delenv("SDL_VIDEODRIVER")
    run_stages(tiny("maze", {"train.seeds": [5], "render.format": "gif"}))
    assert "SDL_VIDEODRIVER" not in os.environ
    assert {path.name for path in out.glob("*/seed-*")} == {"seed-5", "seed-5-episode-0.gif"}
    with Image.open(out / "rollouts/seed-5-episode-0.gif") as gif:
        assert gif.n_frames == int(rows(out / "evaluate/episodes.csv")[0]["length"]) + 1
    assert qsweep.render(tiny("maze", {"render.episodes": 0})) == []
    assert list(files_in(out / "rollouts")) == [".qsweep-manifest.json", "index.json"]


def test_a_real_atari_game_goes_through_all_stages():
    short = {"train.seeds": [0], "train.total_steps": 48, "env.num_envs": 1, "agent.n_step": 1}
    out = run_stages(tiny("pong", short | {"evaluate.episodes": 1, "env.baseline_episodes": 1}))
    assert int(rows(out / "train/curves.csv")[-1]["updates"]) > 0
    assert read_json(out / "evaluate/metrics.json")["protocol"]
    check_video(out / "rollouts/seed-0-episode-0.mp4", rows(out / "evaluate/episodes.csv")[0])


def test_both_teams_learn_and_one_can_then_be_the_opponent():
    both = {"env.teams": {"predator": "learned", "prey": "learned"}}
    out = run_stages(tiny("predator-prey", both))
    assert {"loss", "loss_prey"} < rows(out / "train/curves.csv")[-1].keys()
    episode = rows(out / "evaluate/episodes.csv")[0]
    check_video(out / "rollouts/seed-0-predator-episode-0.mp4", episode)
    prey_episode = {"length": episode["prey_scored_length"]}
    check_video(out / "rollouts/seed-0-prey-episode-0.mp4", prey_episode)
    frozen = {"env.teams": {"prey": "outputs/train/seed-0/policy.safetensors"}}
    against = qsweep.train(tiny("predator-prey", frozen), "against")
    with pytest.raises(qsweep.UserError, match="no network for 'prey'"):
        qsweep.load_policy(against.policies[0], team="prey")


def test_play_shows_the_episode_in_a_window(monkeypatch):
    shown, show = [], Window.show
    monkeypatch.setattr(Window, "show", lambda self, frame: shown.append(show(self, frame)))
    play(tiny(), FIXTURES / "v1", policy=None, team=None, episodes=1)
    assert len(shown) == 13
    with pytest.raises(qsweep.UserError, match="has no team 'prey'"):
        play(tiny(), FIXTURES / "v1", policy=None, team="prey", episodes=1)


def test_compare_reads_real_output_folders():
    expected = {}
    for name, gamma in {"near": 0.5, "far": 0.99}.items():
        config = tiny(changes={"agent.gamma": gamma, "train.seeds": [0, 1, 2]})
        qsweep.train(config, name)
        expected[name] = qsweep.evaluate(config, name).iqm["return"].value
    result = CliRunner().invoke(build_app(), ["compare", "near", "far", "--json"])
    agents = json.loads(result.stdout)["agents"]
    assert {name: agents[name]["iqm"]["value"] for name in agents} == pytest.approx(expected)


def test_mlflow_mirrors_every_stage_and_its_model_loads_by_alias():
    add_empty_store(Path())
    git("init")
    git("commit", "--allow-empty", "--message", "Start")
    out = run_stages(tiny(changes=TRACKED))
    client = client_of(Path())
    runs = runs_by_name(client, "CartPole-v1")
    assert runs.keys() == {"run", "seed 0: run", "seed 1: run"}
    parent, child = runs["run"], runs["seed 1: run"]
    for run in runs.values():
        assert run.info.status == "FINISHED"
        assert run.data.params["agent.batch_size"] == "8"
        assert run.data.tags["mlflow.source.git.commit"] == git("rev-parse", "HEAD").strip()
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    curve = [row for row in rows(out / "train/curves.csv") if row["seed"] == "1"]
    for name in ("return", "length", "loss", "max_q", "epsilon", "eval_return"):
        expected = [(int(row["step"]), float(row[name])) for row in curve if row[name]]
        assert history(client, child, name) == expected != []
    assert history(client, child, "Returns/evaluation") == expected
    assert child.data.tags["mlflow.runColor"] == parent.data.tags["mlflow.runColor"]
    assert child.data.metrics["steps_per_second"] > 0
    assert [step for step, _ in history(client, parent, "eval_return")] == [80, 160, 200]
    metrics = read_json(out / "evaluate/metrics.json")
    assert parent.data.metrics["final_return"] == metrics["return"]["iqm"]
    assert child.data.metrics["final_return"] == float(
        rows(out / "evaluate/seeds.csv")[1]["return"]
    )

    def artifacts(run):
        return files_in(Path(client.download_artifacts(run.info.run_id, "")))

    video, policy = "rollouts/seed-0-episode-0.mp4", out / "train/seed-1/policy.safetensors"
    assert artifacts(parent)[video] == (out / video).read_bytes()
    assert artifacts(runs["seed 0: run"])[video] == (out / video).read_bytes()
    checkpoints = [f"checkpoints/step-0000000{step}.safetensors" for step in ("080", 160, 200)]
    assert sorted(artifacts(child)) == [*checkpoints, "policy.safetensors"]
    assert artifacts(child)["policy.safetensors"] == policy.read_bytes()

    (logged,) = client.get_run(child.info.run_id).outputs.model_outputs
    assert client.get_logged_model(logged.model_id).name == "CartPole-v1-run-seed-1"
    mlflow.set_tracking_uri(client.tracking_uri)
    try:
        version = mlflow.register_model(f"models:/{logged.model_id}", "pole")
        client.set_registered_model_alias("pole", "champion", version.version)
        model = mlflow.pyfunc.load_model("models:/pole@champion")
    finally:
        mlflow.set_tracking_uri(None)
    seen = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    expected = qsweep.load_policy(policy).batch_q_values(seen)
    np.testing.assert_array_equal(model.predict(seen)["q_values"], expected)

    # A second evaluation is kept beside the first, and adds nothing to training's duration.
    qsweep.evaluate(tiny(changes=TRACKED))
    again = runs_by_name(client, "CartPole-v1")
    assert [step for step, _ in history(client, parent, "final_return")] == [1, 2]
    assert {f"evaluations/00{n}/metrics.json" for n in (1, 2)} < artifacts(parent).keys()
    seconds = {
        name: (run.info.end_time - run.info.start_time) / 1000 for name, run in again.items()
    }
    assert seconds["run"] == pytest.approx(
        seconds["seed 0: run"] + seconds["seed 1: run"], abs=0.01
    )
    assert again["run"].info.end_time == parent.info.end_time

    # After a run-cache hit there are policies that no command in this project has logged.
    shutil.rmtree(out / "train")
    shutil.copytree(FIXTURES / "v1/train", out / "train")
    shutil.rmtree(".qsweep/runs")
    cached = qsweep.evaluate(tiny(changes=TRACKED | {"tracking.run_name": "cached"}))
    run = runs_by_name(client, "CartPole-v1")["cached"]
    assert run.data.tags["mlflow.runColor"] != parent.data.tags["mlflow.runColor"]
    assert run.data.metrics["final_return"] == cached.iqm["return"].value
    assert (run.info.status, run.data.params["train.total_steps"]) == ("FINISHED", "200")


def test_evaluate_epsilon_is_the_chance_of_a_random_allowed_action():
    chain = {
        "env.id": toy("Chain"),
        "train.seeds": [0],
        "train.total_steps": 20_000,
        "agent.gamma": 0,
    }
    config = tiny("general", chain | {"evaluate.episodes": 2000, "evaluate.max_episode_steps": 1})
    qsweep.train(config)
    policy = qsweep.load_policy("outputs/train/seed-0/policy.safetensors")
    best = [policy.act(np.eye(3)[state], Chain.ALLOWED[state]) for state in range(3)]
    greedy = Chain.REWARDS[range(3), best].mean()
    at_random = Chain.REWARDS.mean(1, where=Chain.ALLOWED).mean()
    assert greedy - at_random > 0.25
    for epsilon in (0, 0.5, 1):
        found = qsweep.evaluate(with_values(config, {"evaluate.epsilon": epsilon}))
        expected = greedy + epsilon * (at_random - greedy)
        assert found.by_seed[0]["return"] == pytest.approx(expected, abs=0.04)
    assert read_json("outputs/evaluate/provenance.json")["conditions"]["evaluate.epsilon"] == 1
