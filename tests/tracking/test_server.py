"""A server that is down, hangs or comes back, and the `sync` and `ui` commands."""

import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.cli.result_commands import sync_command, ui_command
from qsweep.pipeline.tracking.outbox import Outbox
from qsweep.pipeline.tracking.refusals import is_refusal
from qsweep.pipeline.tracking.tracker import Tracker
from tests.tracking.policies import write_policy_header
from tests.tracking.proxy import proxy_before
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name

UI = """
import typer
from qsweep.pipeline.cli.result_commands import ui_command
typer.run(ui_command)
"""


@contextmanager
def serving(folder, port):
    """Run `qsweep ui`, which is a whole MLflow server, and check that SIGTERM ends all of it."""
    command = [sys.executable, "-c", UI, "--port", str(port)]
    ui = psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    try:
        announcement = ui.stdout.readline()
        children = ui.children(recursive=True)
        yield announcement
    finally:
        ui.terminate()
        ui.communicate(timeout=30)
    assert ui.returncode == 0
    assert children
    assert not [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.slow
def test_a_hanging_server_costs_seconds_and_sync_sends_what_it_missed(
    tmp_path, monkeypatch, caplog, capsys
):
    with socket.create_server(("127.0.0.1", 0)) as hanging:
        hanging.settimeout(60)
        port = hanging.getsockname()[1]
        uri = f"http://someone:sesame@127.0.0.1:{port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        with Tracker("maze") as tracker:
            run = tracker.run("missed", "missed")
            connection, _ = hanging.accept()
            began = time.monotonic()
            run.metrics(1, {"loss": 0.5})
            run.artifact(b"frames", "videos/one.mp4")
            run.model(write_policy_header(Path("policy")))
        assert time.monotonic() - began < 7
        connection.close()
    (warning,) = caplog.messages
    assert "qsweep sync" in warning
    assert "sesame" not in warning
    kept = [path for path in Path(".qsweep").rglob("*") if path.is_file()]
    assert not any(b"sesame" in path.read_bytes() for path in kept)
    with pytest.raises(QsweepError, match="refused"):
        sync_command()

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with pytest.raises(QsweepError, match=f"wait for http://127.0.0.1:{port}"):
        sync_command()

    served = tmp_path / "server é"
    add_empty_store(served)
    latest = client_of(served).create_experiment("latest")
    client_of(served).create_run(latest)
    with serving(served, port) as announcement:
        assert f"http://127.0.0.1:{port}/#/experiments/{latest}/runs?" in announcement
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        sync_command()
        assert "metric values 1, files 2, runs ended 1" in capsys.readouterr().out
        sync_command()
        assert capsys.readouterr().out == "Nothing to send.\n"

        client = MlflowClient(uri)
        run = runs_by_name(client, "maze")["missed"]
        assert run.info.status == "FINISHED"
        assert history(client, run, "loss") == [(1, 0.5)]
        assert len(client.search_logged_models([run.info.experiment_id])) == 1
        query = f"run_uuid={run.info.run_id}&path=videos/one.mp4"
        with urlopen(f"http://127.0.0.1:{port}/get-artifact?{query}") as video:
            assert video.read() == b"frames"
    assert not Path("mlflow.db").exists()


@pytest.fixture(scope="module")
def server_port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    add_empty_store(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serving(folder, port):
        yield port


@pytest.fixture
def proxy(server_port, monkeypatch):
    with proxy_before(server_port) as running:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", running.uri)
        yield running


@pytest.mark.slow
def test_refused_records_are_set_aside_with_one_warning_and_the_rest_arrive(proxy, caplog):
    proxy.refusal = 413
    with Tracker("refusals") as tracker:
        run = tracker.run("a", "a", {"gamma": 0.9, "poison": 1}, {"note": "poison"})
        run.metrics(1, {"loss": 0.5, "poison": 1})
        run.artifact(b"too large", "poison.mp4")
        run.artifact(b"frames", "one.mp4")
        tracker.run("b", "poison").metrics(1, {"loss": 0.25})
    (warning,) = caplog.messages
    assert "413" in warning and "qsweep sync --refused" in warning
    client = MlflowClient(proxy.uri)
    (run,) = runs_by_name(client, "refusals").values()
    assert (run.data.params, run.data.metrics) == ({"gamma": "0.9"}, {"loss": 0.5})
    assert run.info.status == "FINISHED"
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["one.mp4"]

    proxy.refusal = None
    sync_command(refused=True)
    runs = runs_by_name(client, "refusals")
    assert runs["a"].data.metrics.keys() & runs["a"].data.params.keys() == {"poison"}
    assert len(client.list_artifacts(run.info.run_id)) == 2
    assert (runs["poison"].info.status, runs["poison"].data.metrics) == ("FINISHED", {"loss": 0.25})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "is_retried"), [(401, True), (429, True), (503, True), (413, False)]
)
def test_a_gateways_json_answer_is_judged_by_its_status(proxy, status, is_retried, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    proxy.refusal, proxy.body = status, b'{"message": "Not now"}'
    with pytest.raises(MlflowException) as answer:
        MlflowClient(proxy.uri).create_experiment("poison")
    assert is_refusal(answer.value) != is_retried


@pytest.mark.slow
def test_a_run_that_a_gateway_turned_away_is_sent_by_the_next_sync(proxy):
    proxy.refusal, proxy.body = 401, b'{"message": "The token has expired"}'
    with Tracker("gateway") as tracker:
        tracker.run("a", "poison").metrics(1, {"loss": 0.25})
    proxy.refusal = None
    sync_command()
    assert runs_by_name(MlflowClient(proxy.uri), "gateway")["poison"].data.metrics == {"loss": 0.25}


@pytest.mark.slow
def test_a_run_does_not_wait_for_a_slow_server_but_sync_does(proxy, caplog):
    proxy.delays = [2] * 30
    with Tracker("slow") as tracker:
        run = tracker.run("a", "a")
        run.metrics(1, {"loss": 0.5})
        for number in range(20):
            run.artifact(b"frames", f"{number}.mp4")
    assert proxy.delays
    assert "it is slow" in caplog.text and "Still to send: records 3, files 20." in caplog.text
    proxy.delays = [5]
    sync_command()
    assert runs_by_name(MlflowClient(proxy.uri), "slow")["a"].info.status == "FINISHED"


def test_ui_refuses_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(UserError, match="--port"):
        ui_command(busy.getsockname()[1])


def test_ui_says_how_to_upgrade_the_store_of_an_earlier_mlflow():
    add_empty_store(Path())
    with closing(sqlite3.connect("mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    with pytest.raises(QsweepError, match=r"mlflow db upgrade sqlite:///\S+mlflow\.db"):
        ui_command(0)


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_uploads_that_fail_hold_up_no_score_and_wait_for_sync(proxy, trouble, caplog):
    proxy.poison, client = b"/mlflow-artifacts/artifacts/", MlflowClient(proxy.uri)
    proxy.refusal, proxy.hang = 500, threading.Event() if trouble == "hangs" else None
    for name in ("first", "second"):
        with Tracker(trouble) as tracker:
            run = tracker.run(name, name)
            run.artifact(b"old", "note.txt")
            run.model(write_policy_header(Path("policy")))
            time.sleep(2)  # An upload is under way when the score comes.
            run.metrics(1, {"final_return": 3})
            run.artifact(b"new", "note.txt")
    assert "records 0, files 6" in caplog.messages[-1]
    runs = runs_by_name(client, trouble).values()
    assert [(r.info.status, r.data.metrics) for r in runs] == [
        ("FINISHED", {"final_return": 3})
    ] * 2

    if proxy.hang:
        proxy.hang.set()
    proxy.refusal = proxy.hang = None
    sync_command()
    for run in runs:
        assert (
            Path(client.download_artifacts(run.info.run_id, "note.txt", ".")).read_text() == "new"
        )
    models = client.search_logged_models([run.info.experiment_id])
    assert [(model.status, model.metrics[0].value) for model in models] == [("READY", 3)] * 2
    assert not Outbox.of_current_store(Path()).journals()


@pytest.mark.slow
def test_one_file_that_fails_holds_up_no_other(proxy):
    proxy.refusal, client = 500, MlflowClient(proxy.uri)
    with Tracker("one file") as tracker:
        run = tracker.run("a", "a")
        run.artifact(b"frames", "poison.mp4")
        run.artifact(b"frames", "one.mp4")
    (run,) = runs_by_name(client, "one file").values()
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["one.mp4"]
    with pytest.raises(QsweepError, match="records 0, files 1"):
        sync_command()
