"""A light MLflow server for the project's own store."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from tempfile import TemporaryFile

import psutil

from qsweep.errors import QsweepError, UserError
from qsweep.files import project_root
from qsweep.pipeline.config.write import aligned
from qsweep.pipeline.tracking.backend_store import (
    NO_OUTSIDE_CALLS,
    LocalStore,
    local_store,
    store_address,
)
from qsweep.pipeline.tracking.views import OVERVIEW, view_link

_HOST = "127.0.0.1"


def serve_ui(port: int, say: Callable[[str], None]) -> None:
    """Serve MLflow's UI for the project's store until the user interrupts it.

    Args:
        say: Shows text to the user, such as the links once the server answers.
    """
    store = local_store(project_root())
    if store is None:
        say(f"MLFLOW_TRACKING_URI sends runs to {store_address()}. Look there, or unset it.")
        return
    _require_free(port)
    os.environ.update(NO_OUTSIDE_CALLS | dict(os.environ))
    from mlflow.exceptions import MlflowException

    try:
        store.prepare()
        experiments = _experiments(store)
    except (OSError, sqlite3.Error) as error:
        raise QsweepError(f"Could not open {store.database}: {error}.") from error
    except MlflowException as error:
        # After an upgrade of MLflow, its message gives the command that migrates the store.
        reason = error.message.replace("<database_uri>", store.uri)
        raise QsweepError(f"MLflow could not open {store.database}: {reason}") from error
    links = {
        name: f"http://{_HOST}:{port}/{view_link(OVERVIEW, id_)}"
        for name, id_ in experiments.items()
    }
    first_link = next(iter(links.values()))
    lines = [f"MLflow is ready (Ctrl-C stops it): {first_link}", aligned(list(links.items())), ""]
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            _serve(store, port, lambda: say("\n".join(lines)))
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _experiments(store: LocalStore) -> dict[str, str]:
    """The ids of the experiments that have runs, by name, with the latest run's first.

    Each gets its overview, which is missing where an earlier release has logged the runs.
    """
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    from qsweep.pipeline.tracking.experiments import save_overview

    client = MlflowClient(store.uri)
    latest = {
        (experiment.name, experiment.experiment_id): run.info.start_time
        for experiment in client.search_experiments()
        for run in client.search_runs([experiment.experiment_id], max_results=1)
    }
    newest_first = sorted(latest, key=latest.__getitem__, reverse=True)
    experiments = dict(newest_first) or {"Default": "0"}
    for experiment_id in experiments.values():
        with suppress(MlflowException):  # A store that is read-only can still be looked at.
            save_overview(client, experiment_id)
    return experiments


def _serve(store: LocalStore, port: int, announce: Callable[[], None]) -> None:
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", _HOST, "--port", str(port), "--backend-store-uri", store.uri]
    command += ["--artifacts-destination", store.artifact_root]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with TemporaryFile() as log:
        # MLflow starts its worker with `python -m`, which must not see the user's own modules.
        environment["PYTHONSAFEPATH"] = "1"
        server = psutil.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                announce()
            # On Windows, Ctrl-C interrupts a sleep but not a wait for a process.
            while server.poll() is None:
                time.sleep(0.2)
        finally:
            _stop(server)
        log.seek(0)
        last_lines = log.read().decode(errors="replace").splitlines()[-5:]
    raise QsweepError("\n".join(["The MLflow server stopped:", *last_lines]))


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot use port {port}: {error.strerror}. Choose another with --port."
        ) from error


def _answers(port: int) -> bool:
    try:
        with closing(HTTPConnection(_HOST, port, timeout=2)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def _stop(server: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        family = [server, *server.children(recursive=True)]
        for stop in (psutil.Process.terminate, psutil.Process.kill):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    stop(process)
            _, family = psutil.wait_procs(family, timeout=5)
