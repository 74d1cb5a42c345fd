"""Delivery into a real store, within this process, which spares each test MLflow's import."""

import getpass
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

from qsweep.pipeline.tracking.backend_store import SECONDS_TAG, LocalStore, artifact_root
from qsweep.pipeline.tracking.delivery import Report
from qsweep.pipeline.tracking.mirror import Mirror
from qsweep.pipeline.tracking.outbox import Journal, JournalWriter, Outbox
from qsweep.pipeline.tracking.uploads import Uploader
from tests.tracking.policies import write_policy_header
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name, saved_view


class Project:
    def __init__(self, folder):
        self.folder = folder
        LocalStore(folder / "mlflow.db").prepare()
        self.client = client_of(folder)
        self.writer = JournalWriter(Outbox.of_current_store(folder))
        self.journal = Journal(self.writer.folder)
        self.report = Report()
        self.restart_sender()

    def restart_sender(self, note_progress=lambda _: None):
        self.mirror = Mirror(self.folder, self.report, note_progress)
        self.uploader = Uploader(self.folder, self.report, note_progress)

    def open(self, key, parent=None, **params):
        description = {"name": key, "params": params, "tags": {}, "parent": parent}
        self.writer.open_run(key, {"experiment": "maze", **description})

    def log(self, key, steps, value=1.0):
        for step in steps:
            self.writer.append(key, "metrics", [step, {"loss": value}])

    def deliver(self, experiment="maze"):
        for events in self.journal.batches():
            self.mirror.deliver(self.journal, events)
        self.uploader.upload_all()
        return runs_by_name(self.client, experiment)


@pytest.fixture
def project(tmp_path):
    add_empty_store(tmp_path / "project")
    return Project(tmp_path / "project")


def test_a_resumed_run_keeps_one_value_a_step_and_fills_gaps(project):
    project.open("a", rate="0.001")
    project.log("a", [0, 2, 4, 4])
    project.writer.finish_run("a", "KILLED")
    assert project.deliver()["a"].info.status == "KILLED"
    project.restart_sender()
    project.open("a", rate="1e-3", added="yes")
    project.log("a", [2, 3, 4, 5], value=2.0)
    run = project.deliver()["a"]
    assert run.info.status == "RUNNING"
    assert run.data.params == {"rate": "0.001", "added": "yes"}
    assert history(project.client, run, "loss") == [(0, 1), (2, 1), (3, 2), (4, 1), (5, 2)]


def test_a_run_that_is_sent_again_as_it_was_costs_one_search_and_no_write(project, monkeypatch):
    def send(status):
        project.open("a", rate="0.001")
        project.log("a", [4])
        project.writer.append("a", "tags", {SECONDS_TAG: "2.000"})
        project.writer.finish_run("a", status)
        return project.deliver()["a"].info

    first = send("KILLED")
    project.restart_sender()
    with monkeypatch.context() as patch:
        for method in ("get_metric_history", "log_batch", "set_terminated", "update_run"):
            patch.delattr(MlflowClient, method)
        assert send("KILLED") == first
    last = send("FINISHED")
    assert (last.status, last.end_time) == ("FINISHED", first.start_time + 2000)


def test_the_latest_value_is_the_one_shown_even_if_it_is_lower_or_was_there_before(project):
    project.open("a")
    for ranks in ([3], [3], [2, 1], [3]):
        for rank in ranks:
            project.writer.append("a", "latest", {"rank": rank})
        project.restart_sender()
        run = project.deliver()["a"]
        assert run.data.metrics["rank"] == ranks[-1]
    assert history(project.client, run, "rank") == [(0, 3), (1, 1), (2, 3)]


def test_a_model_keeps_the_first_of_each_score(project):
    project.open("a")
    project.writer.append_file("a", "model", write_policy_header(Path("p")), "policy")
    for step in (1, 2):
        project.writer.append("a", "metrics", [step, {"final_return": step}])
    project.deliver()
    project.restart_sender()
    project.writer.append("a", "metrics", [3, {"final_return": 3, "final_return on test": 7}])
    run = project.deliver()["a"]
    (model,) = project.client.search_logged_models([run.info.experiment_id])
    scores = sorted((metric.key, metric.value) for metric in model.metrics)
    assert scores == [("final_return", 1), ("final_return on test", 7)]
    assert history(project.client, run, "final_return") == [(1, 1), (2, 2), (3, 3)]


def test_the_overview_lists_top_level_runs_best_first_with_the_params_that_differ(project):
    for name, score, gamma in (("poor", -2, "0.5"), ("good", -1, "0.9")):
        project.open(name, gamma=gamma, rate="0.1")
        project.writer.append(name, "metrics", [0, {"final_return": score}])
    project.open("lucky trial", parent="poor", rate="0.2")
    project.writer.append("lucky trial", "metrics", [0, {"final_return": 5}])
    project.open("unscored")
    project.deliver()
    runs, columns = saved_view(project.client, "maze", "Runs and sweeps, best first")
    assert [run.info.run_name for run in runs] == ["good", "poor", "unscored"]
    assert columns == ["metrics.`final_return`", "tags.`summary`", "params.`gamma`"]


def test_delivery_cut_short_after_each_call_in_turn_stores_everything_once(project):
    project.open("parent")
    project.open("child", parent="parent")
    project.log("child", range(1200))
    project.writer.append_file("child", "artifact", b"frames", "videos/one.mp4")
    project.writer.append_file("child", "model", write_policy_header(Path("p")), "policy")
    project.writer.finish_run("child", "FINISHED")
    for calls in range(30):
        answers = [None] * calls
        project.restart_sender(lambda _, answers=answers: answers.pop())
        try:
            runs = project.deliver()
            break
        except IndexError:
            continue
    assert calls > 5
    child = runs["child"]
    assert child.info.status == "FINISHED"
    assert child.data.tags["mlflow.parentRunId"] == runs["parent"].info.run_id
    assert [step for step, _ in history(project.client, child, "loss")] == list(range(1200))
    (model,) = project.client.search_logged_models([child.info.experiment_id])
    assert model.status == "READY"
    assert len(project.client.get_run(child.info.run_id).outputs.model_outputs) == 1
    assert not list(project.journal.folder.glob("files/*"))


def test_a_run_deleted_in_the_meantime_is_made_again(project):
    project.open("a", gamma="0.9")
    deleted = project.deliver()["a"].info.run_id
    project.client.delete_run(deleted)
    project.log("a", [7])
    run = project.deliver()["a"]
    assert run.info.run_id != deleted
    assert (run.data.params, run.data.metrics) == ({"gamma": "0.9"}, {"loss": 1})


def test_runs_of_a_deleted_experiment_go_to_a_new_one(project):
    project.open("a")
    project.client.delete_experiment(project.deliver()["a"].info.experiment_id)
    project.log("a", [7])
    assert project.deliver("maze-2")["a"].data.metrics == {"loss": 1}
    assert "maze-2" in project.report.warnings[0]


def test_what_mlflow_refuses_does_not_take_the_rest_with_it(project):
    project.open("a", **{"size (px)": "4", "text": "x" * 10_000})
    project.writer.append("a", "metrics", [0, {"return@10": 3.0}])
    project.writer.append_file("a", "artifact", b"", ".artifact.uploading.reserved")
    project.writer.append_file("a", "model", b"no policy", "policy")
    project.writer.finish_run("a", "FINISHED")
    run = project.deliver()["a"]
    assert run.info.status == "FINISHED"
    assert run.data.metrics == {"return_10": 3}
    assert run.data.params["size _px_"] == "4"
    assert len(project.report.warnings) == 2


def test_a_moved_project_keeps_its_artifacts_and_models(tmp_path, monkeypatch):
    before, after = tmp_path / "première place", tmp_path / "été 100%20 #2?"
    add_empty_store(before)
    project = Project(before)
    project.open("a")
    project.writer.append_file("a", "artifact", b"old", "notes/old.txt")
    project.writer.append_file("a", "model", write_policy_header(Path("p")), "policy")
    run = project.deliver()["a"]
    (model,) = project.client.search_logged_models([run.info.experiment_id])
    project.client.create_registered_model("agent")
    project.client.create_model_version("agent", model.artifact_location)
    shutil.move(before, after)

    # A sender is a new process, in which MLflow remembers no artifact's place.
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._artifact_repos_cache", {})
    moved = Project(after)
    moved.open("a")
    moved.writer.append_file("a", "artifact", b"new", "notes/new.txt")
    moved.deliver()
    listed = moved.client.list_artifacts(run.info.run_id, "notes")
    assert [file.path for file in listed] == ["notes/new.txt", "notes/old.txt"]
    location = moved.client.get_logged_model(model.model_id).artifact_location
    assert location.startswith(after.as_uri())
    assert moved.client.get_model_version_download_uri("agent", "1") == location
    assert not before.exists()


def test_runs_have_the_users_name(project):
    project.open("a")
    run = project.deliver()["a"]
    assert run.info.user_id == run.data.tags["mlflow.user"] == getpass.getuser()


def test_artifacts_of_a_database_on_a_server_go_into_the_real_project(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+psycopg://127.0.0.1/mlflow")
    assert artifact_root(tmp_path / "real") == (tmp_path / "real/mlartifacts").as_uri()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
    assert artifact_root(tmp_path / "real") is None
