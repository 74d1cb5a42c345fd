"""Whatever is edited between commands, a folder gives what an empty one gives."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from tests.helpers import interrupted, rows, write_params
from tests.user_code.helpers import config_of, game
from tests.user_code.readers import READERS

WAYS = ("Python", "pandas", "pyarrow", "SQLite", "a subprocess")
TOP = """
import functools, importlib, os, pathlib

WEIGHT = {weight}

@functools.cache
def price():
    {reader}
    return float(PRICE)

def pay():
    extras = len(os.listdir("tips")) + os.path.exists("holiday") + float(os.environ["GIFT"])
    return WEIGHT * price() + 100 * extras + 1000 * importlib.import_module("ru" + "les").TAX
"""
SCRIPT = """
import qsweep
for out in ("outputs", "empty"):
    qsweep.train(qsweep.load_config(), out)
"""
PARAMS = {
    "agent.gamma": [0.5, 0.9],
    "train.seeds": [[0], [1, 0]],
    "train.keep_state": [True, False],
}


class World:
    """A project, and the pay that follows from what it holds."""

    def __init__(self, way):
        self.way, self.params = way, {}
        self.values = dict.fromkeys(["price", "weight", "tips", "holiday", "gift", "tax"], 1)

    def edit(self, luck):
        name = luck.choice(["way", "price", "price", *self.values, *PARAMS])
        if name == "way":
            self.way = luck.choice(WAYS)
        elif name in PARAMS:
            self.params[name] = luck.choice(PARAMS[name])
        else:
            self.values[name] = luck.choice([x for x in (1, 2, 3) if x != self.values[name]])

    def write(self):
        values = self.values
        READERS[self.way][1](values["price"])
        Path("rules.py").write_text(f"TAX = {values['tax']}")
        shutil.rmtree("tips", ignore_errors=True)
        Path("tips").mkdir()
        for tip in range(values["tips"]):
            Path("tips", str(tip)).touch()
        Path("holiday").unlink(missing_ok=True)
        if values["holiday"] == 2:
            Path("holiday").touch()
        os.environ["GIFT"] = str(values["gift"])

    @property
    def source(self):
        reader = READERS[self.way][0].replace("\n", "\n    ")
        return game("pay()", TOP.format(weight=self.values["weight"], reader=reader))

    @property
    def pay(self):
        values = self.values
        extras = values["tips"] + (values["holiday"] == 2) + values["gift"]
        return values["weight"] * values["price"] + 100 * extras + 1000 * values["tax"]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["file", "script", "notebook"])
@pytest.mark.parametrize("way", WAYS)
def test_random_edits_always_give_what_an_empty_folder_gives(place, way, notebook, monkeypatch):
    monkeypatch.setenv("GIFT", "0")
    luck, world = random.Random(f"{place} {way} {os.environ.get('QSWEEP_SEED')}"), World(way)
    for _ in range(3 if place == "script" else 6):
        world.write()
        env = "game:Game" if place == "file" else "__main__:Game"
        config = config_of({"env.id": env} | world.params)
        shutil.rmtree("empty", ignore_errors=True)
        if place == "script":
            write_params(config)
            Path("script.py").write_text(world.source + SCRIPT)
            subprocess.run([sys.executable, "script.py"], check=True)
        else:
            if place == "file":
                Path("game.py").write_text(world.source)
            else:
                notebook.cell(world.source)
            if luck.random() < 0.3:
                interrupted(config, at_step=40, fresh=True)
                world.edit(luck)
                continue
            qsweep.train(config), qsweep.train(config, "empty")
        assert files_in(Path("outputs/train")) == files_in(Path("empty/train"))
        assert {float(row["return"]) for row in rows("outputs/train/curves.csv")} == {world.pay}
        for _ in range(luck.randrange(1, 3)):
            world.edit(luck)
