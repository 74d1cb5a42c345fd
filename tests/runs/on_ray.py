"""A command on a local Ray instance, which must call no other host."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ONLY_LOOPBACK = """
import os, sys

def refuse_other_hosts(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and address[0] not in (None, "127.0.0.1", "::1", "localhost"):
            with open(os.environ["REFUSED"], "a") as log:
                print(address[0], file=log)
            raise OSError("only loopback is allowed")

sys.addaudithook(refuse_other_hosts)
with open(os.environ["REFUSED"] + f"-watched-{os.getpid()}", "w") as note:
    note.write(repr(os.environ.get("CUDA_VISIBLE_DEVICES")))
"""


def on_ray(command):
    """Every Python process that it starts has other hosts refused, and the attempt recorded."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "sitecustomize.py").write_text(ONLY_LOOPBACK)
        path = os.pathsep.join(filter(None, [name, os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, "-m", "qsweep", command, "--executor", "ray", "--workers", "2"],
            env=os.environ | {"PYTHONPATH": path, "REFUSED": str(folder / "refused")},
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == 0, done.stderr
        assert not (folder / "refused").exists(), (folder / "refused").read_text()
        visible_gpus = [note.read_text() for note in folder.glob("refused-watched-*")]
        assert len(visible_gpus) > 2 and "''" in visible_gpus
