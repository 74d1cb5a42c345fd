"""A game that pays what some code says, and a service that tells it."""

import socketserver
import threading
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import qsweep
from tests.helpers import rows, tiny

GAME = """
import gymnasium

{top}

class Game(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.time = seed, 0
        return 0, {{}}

    def step(self, action):
        self.time += 1
        return action, float({pay}), self.time == {length}, False, {{}}
"""
SHORT = {"train.seeds": [0], "train.total_steps": 80, "train.eval_every_steps": 0}
"""So few steps have no witness, which must not be what notices a change."""


def game(pay, top="", length=1):
    return GAME.format(top=dedent(top), pay=pay, length=length)


def write_game(pay, top="", length=1):
    Path("game.py").write_text(game(pay, top, length))


def config_of(changes=None):
    return tiny("general", {"env.id": "game:Game", "render.episodes": 0} | SHORT | (changes or {}))


def paid(changes=None, out="outputs", **options):
    """What an episode paid at the end of training."""
    return float(rows(qsweep.train(config_of(changes), out, **options).curves)[-1]["return"])


def is_reused(caplog, changes=None, out="outputs"):
    caplog.clear()
    qsweep.train(config_of(changes), out)
    return "Already trained" in caplog.text


@contextmanager
def serving(file):
    """Yield the port of a service on this machine, which answers with the file's present text."""
    file = file.absolute()

    class Answer(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(file.read_bytes())

    with socketserver.TCPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
