"""Real git, DVC and MLflow commands in throwaway projects."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from tests.helpers import CHECKOUT

GIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "Test", "EMAIL": "test@example.com"}.items()
}


def shell(*command, python=sys.executable):
    """What the command printed, with `python`'s environment activated."""
    path = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
    environment = {**os.environ, **GIT_IDENTITY, "PATH": path}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def git(*arguments):
    return shell("git", *arguments)


def dvc(*arguments, python=sys.executable):
    return shell(python, "-m", "dvc", *arguments, python=python)


def commit_all():
    git("add", "--all")
    git("commit", "--message", "Save")


def stale_stages(python=sys.executable):
    """Those of every dvc.yaml that DVC finds, but for the sweep's and the benchmark's."""
    stages = json.loads(dvc("status", "--json", python=python))
    return {stage for stage in stages if not stage.startswith("sweeps/dvc.yaml:")}


def copy_checkout(destination, *more):
    names = ["envs", "models", "pipeline", "qsweep", "dvc.yaml", "constraints.txt", ".dvc/config"]
    names += [
        ".dvc/.gitignore",
        ".dvcignore",
        ".gitignore",
        "pyproject.toml",
        "README.md",
        "LICENSE",
        "sweeps/dvc.yaml",
    ]
    for name in (*names, *more):
        source, copy = CHECKOUT / name, destination / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, copy, symlinks=True, ignore=ignored)
        else:
            shutil.copyfile(source, copy)


@contextmanager
def edited(*paths, line=b"EDITED = True\n"):
    before = {Path(path): Path(path).read_bytes() for path in paths}
    for path, data in before.items():
        path.write_bytes(data + line)
    try:
        yield
    finally:
        for path, data in before.items():
            path.write_bytes(data)


@contextmanager
def mlflow_links(folder):
    """Yield the links that `qsweep ui` prints, by experiment."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "qsweep", "ui", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "is ready" in server.stdout.readline()
            yield dict(line.split() for line in takewhile(str.strip, server.stdout))
        finally:
            server.terminate()
