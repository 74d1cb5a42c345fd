"""Whatever a user's code reads, and however, a change to it trains again. Little else does."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.user_code import file_digests
from qsweep.pipeline.user_code.own_writes import OwnWrites
from qsweep.pipeline.user_code.project_files import folded
from tests.helpers import interrupted, read_json, tiny, while_training, write_params
from tests.user_code.helpers import config_of, is_reused, paid, write_game
from tests.user_code.readers import READERS, write_database, write_parquet, write_text


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(str(text))


@pytest.mark.parametrize("way", READERS)
def test_data_counts_however_it_is_read(way, caplog):
    top, write_price = READERS[way]
    write_game("PRICE", top)
    write_price(1)
    assert paid() == 1 and is_reused(caplog)
    write_price(2)
    assert paid() == 2
    assert "What changed: " in caplog.text and " price." in caplog.text


def test_a_database_whose_writer_is_still_open(caplog):
    write_game("PRICE", READERS["SQLite"][0])
    write_database(1)
    with closing(sqlite3.connect("price.db", isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode=WAL")
        assert paid() == 1 and is_reused(caplog)
        writer.execute("UPDATE prices SET price = 2")
        assert paid() == 2 and is_reused(caplog)


def test_what_is_no_data_retrains_nothing_even_for_code_that_reads_unseen(caplog):
    write_game("PRICE", READERS["pandas"][0])
    write_parquet(1)
    write("held-out.csv", 1)
    write(".dvcignore", "plots/")
    paid(out="other")
    assert paid() == 1
    for name in ("notes.md", "look.ipynb", "draft.py", "plots/a.png", "other/train/mine.txt"):
        write(name, 2)
    for name in ("venv/pyvenv.cfg", "venv/lib/a.so", ".git/HEAD", "dvc.lock", "held-out.csv"):
        write(name, 2)
    write_params(config_of({"agent.gamma": 0.5}))
    shutil.copy("params.yaml", "small.yaml")
    condition = {"evaluate.conditions.new": {"env.files": ["held-out.csv"]}}
    assert is_reused(caplog, condition)
    write("settings.yaml", "env: {price: 2}")
    assert not is_reused(caplog, condition)
    assert "What changed: possible input settings.yaml." in caplog.text


def test_what_the_code_writes_is_no_input_until_somebody_else_edits_it(caplog):
    write_game(
        "PRICE",
        f"""{READERS["SQLite"][0]}
import os, time
print(time.time(), file=open(f"log-{{os.getpid()}}.txt", "w"))
os.system("date +%N >> simulator.out")
with sqlite3.connect("price.db") as database:
    database.execute("CREATE TABLE IF NOT EXISTS visits (time)")
    database.execute("INSERT INTO visits VALUES (?)", [time.time()])
""",
    )
    write_database(1)
    assert paid() == 1 and is_reused(caplog) and is_reused(caplog)
    write_database(2)
    assert paid() == 2 and is_reused(caplog)


def test_after_a_kill_an_edit_to_a_written_file_counts_and_the_run_still_resumes(caplog):
    visit = "with sqlite3.connect('price.db') as db: db.execute('INSERT INTO prices VALUES (0)')"
    write_game("PRICE", f"{READERS['SQLite'][0]}\n{visit}")
    write_database(1)
    assert paid() == 1
    longer = {"train.total_steps": 200}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OwnWrites, "close", lambda *_: None)  # A kill leaves no time for this.
        interrupted(config_of(longer), at_step=100)
    assert paid(longer) == 1 and "Resuming" in caplog.text
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OwnWrites, "close", lambda *_: None)
        assert paid() == 1
    write_database(2)
    assert paid() == 2


def test_data_that_is_edited_during_training_is_not_taken_for_the_runs_own(caplog):
    write_game("PRICE", READERS["pandas"][0])
    write_parquet(1)
    Path("other").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("other")
        write_parquet(2)

    def edit(trainer):
        if os.path.exists("other/price.parquet"):  # noqa: PTH110
            os.system("mv other/price.parquet .")

    with while_training(edit):
        assert paid() == 1
    assert "price.parquet changed while seed 0 could read it" in caplog.text
    assert paid() == 2


@pytest.mark.parametrize(
    "top",
    [
        "PRICE = open('../data/price.txt').read()",
        "import pathlib\nPRICE = open(pathlib.Path(__file__).parents[1] / 'data/price.txt').read()",
        "import numpy, pandas\nPRICE = pandas.read_parquet('../data/price.parquet').price[0]",
    ],
)
def test_a_copy_of_a_repository_follows_its_own_data(top, project, monkeypatch):
    def write_price(price):
        write("../data/price.txt", price)
        write_parquet(price)
        shutil.move("price.parquet", "../data/price.parquet")

    write_game("PRICE", top)
    write_price(1)
    assert paid() == 1
    copy = shutil.copytree(project.parent, project.parent.with_name("copy")) / project.name
    monkeypatch.chdir(copy)
    monkeypatch.syspath_prepend(copy)
    write_price(2)
    assert paid() == 2


def test_a_copy_follows_the_original_if_the_code_names_that(project, monkeypatch):
    write_game("PRICE", f"PRICE = open('{project}/price.txt').read()")
    write("price.txt", 1)
    assert paid() == 1
    copy = shutil.copytree(project, project.with_name("copy"))
    write("price.txt", 2)
    monkeypatch.chdir(copy)
    monkeypatch.syspath_prepend(copy)
    assert paid() == 2


def repoint(price):
    write(f"{price}.txt", price)
    Path("current").unlink(missing_ok=True)
    Path("current").symlink_to(f"{price}.txt")


def install(name, source):
    write(f"../site/{name}.py", source)
    write(f"../site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1")
    write(f"../site/{name}-1.dist-info/top_level.txt", name)


SOURCES = {
    "a link": ("import pathlib\nPRICE = pathlib.Path('current').resolve().read_text()", repoint),
    "a pattern": (
        "import glob\nPRICE = len(glob.glob('data/*.txt'))",
        lambda price: write(f"data/outputs_{price}.txt", ""),
    ),
    "a size": (
        "import os\nPRICE = os.path.getsize('size')",
        lambda price: write("size", "." * price),
    ),
    "a cache folder": (
        "import numpy, os\nPRICE = numpy.loadtxt(os.path.expanduser('~/.cache/price'))",
        lambda price: write(Path.home() / ".cache/price", price),
    ),
    "a module by its path": (
        "from importlib.util import *\nspec = spec_from_file_location('any', 'rules/tax.py')\n"
        "spec.loader.exec_module(rules := module_from_spec(spec))\nPRICE = rules.PRICE",
        lambda price: write("rules/tax.py", f"PRICE = {price}"),
    ),
    "a module on a path of its own": (
        "import sys\nsys.path.append('rules')\nfrom tax import PRICE",
        lambda price: write("rules/tax.py", f"PRICE = {price}"),
    ),
    "a package's import": ("from gadget import PRICE", lambda price: write("price.txt", price)),
    "a module that a subprocess imports": (
        "import subprocess, sys\nPRICE = subprocess.check_output([sys.executable, '-B', 'sim.py'])",
        lambda price: write("tax.py", f"print({price})"),
    ),
    "a module that a shell script runs": (
        "import subprocess\nPRICE = subprocess.check_output(['sh', 'run.sh'])",
        lambda price: write("tax.py", f"print({price})"),
    ),
    "a package's data": (
        "import pkgutil\nPRICE = pkgutil.get_data(__name__, 'price.txt')",
        write_text,
    ),
    "a cache of lines": ("import linecache\nPRICE = linecache.getline('price.txt', 1)", write_text),
    "a file to append to": (
        "(log := open('price.txt', 'a+')).seek(0)\nPRICE = log.read()",
        write_text,
    ),
    "a thread": (
        "import concurrent.futures as c, pathlib\n"
        "PRICE = c.ThreadPoolExecutor().submit(pathlib.Path('price.txt').read_text).result()",
        write_text,
    ),
    "an argument": (
        "import sys\nPRICE = sys.argv[-1]",
        lambda price: sys.argv.append(str(price)),
    ),
    "a variable through ctypes": (
        "import ctypes\nPRICE = ctypes.string_at(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)"
        "(('getenv', ctypes.CDLL(None)))(b'PRICE'))",
        lambda price: os.environ.update(PRICE=str(price)),
    ),
    "a copy of the variables": (
        "import os\nPRICE = os.environ.copy()['PRICE']",
        lambda price: os.environ.update(PRICE=str(price)),
    ),
    "a loop over the variables": (
        "import os\nPRICE = sum(int(x) for name, x in os.environ.items() if name == 'PRICE')",
        lambda price: os.environ.update(PRICE=str(price)),
    ),
    "pydantic-settings": (
        "import pydantic_settings\nclass Settings(pydantic_settings.BaseSettings):\n"
        "    price: int\nPRICE = Settings().price",
        lambda price: os.environ.update(PRICE=str(price)),
    ),
    "a subprocess's variable": (
        "import subprocess\nPRICE = subprocess.check_output('echo $PRICE', shell=True)",
        lambda price: os.environ.update(PRICE=str(price)),
    ),
    "a variable's folder": (
        "import os, pyarrow.csv\n"
        "PRICE = pyarrow.csv.read_csv(os.environ['DATA'] + '/p')[0][0].as_py()",
        lambda price: write("../data/p", f"price\n{price}\n"),
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_an_input_counts_wherever_it_comes_from(source, project, monkeypatch, caplog):
    top, set_price = SOURCES[source]
    monkeypatch.setenv("XDG_CACHE_HOME", str(file_digests.platformdirs.user_cache_path()))
    monkeypatch.setenv("HOME", str(project.parent.with_name("home")))
    monkeypatch.setenv("DATA", str(project.with_name("data")))
    monkeypatch.setenv("PRICE", "0")
    install("gadget", "PRICE = open('price.txt').read()")
    monkeypatch.syspath_prepend(project.with_name("site"))
    monkeypatch.setattr(sys, "argv", ["script.py"])
    write("sim.py", "import tax")
    write("run.sh", f"{sys.executable} -B sim.py")
    write_game("PRICE", top)
    set_price(1)
    assert paid() == 1
    monkeypatch.setenv("DVC_STAGE", "train")
    monkeypatch.setenv("SSH_TTY", "another terminal")
    assert is_reused(caplog)
    set_price(2)
    assert paid() == 2
    assert not {"game", "gadget", "tax"} & set(sys.modules)


def test_a_minari_id_counts_wherever_its_dataset_is_kept(tmp_path, monkeypatch):
    from qsweep.pipeline.datasets.logged_episodes import log_inputs
    from qsweep.pipeline.task.task import make_task

    found = []
    for machine, data in (("mine", 1), ("theirs", 1), ("edited", 2)):
        write(tmp_path / machine / "shop/log-v0/data/metadata.json", "{}")
        write(tmp_path / machine / "shop/log-v0/data/main_data.hdf5", data)
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / machine))
        found.append(log_inputs(make_task(tiny(changes={"train.logs": ["shop/log-v0"]}))))
    assert found[0] == found[1] != found[2]


def test_scores_after_an_edit_are_kept_apart_and_the_edit_is_named(caplog):
    write_game("PRICE", READERS["pandas"][0])
    write_parquet(1)
    paid()
    write("a plot.png", "")
    assert qsweep.evaluate(config_of()).folder == Path("outputs/evaluate")
    folders = set()
    for name, edit, price in [
        ("possible input price.parquet", lambda: write_parquet(2), 2),
        ("code game", lambda: write_game("3"), 3),
    ]:
        edit()
        caplog.clear()
        evaluation = qsweep.evaluate(config_of())
        assert evaluation.iqm["return"].value == price and name in caplog.text
        folders.add(evaluation.folder.name)
    assert len(folders - {"evaluate"}) == 2
    assert read_json("outputs/evaluate/metrics.json")["return"]["iqm"] == 1


def test_a_file_is_read_once_until_it_is_written_to(project, monkeypatch):
    def digest_in_a_new_command():
        digests = file_digests.FileDigests(project)
        found = digests(str(project / "large"))
        digests.save()
        return found

    monkeypatch.setattr(file_digests.time, "time_ns", lambda: 2**62)
    Path("large").write_bytes(bytes(2**22))
    first, times = digest_in_a_new_command(), Path("large").stat()
    with monkeypatch.context() as patch:
        patch.setattr(file_digests.hashlib, "file_digest", None)
        assert digest_in_a_new_command() == first
    Path("large").write_bytes(b"1" * 2**22)
    os.utime("large", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert digest_in_a_new_command() != first


def test_a_folder_of_very_many_files_is_one_input():
    many = {f"../data/{number % 2}/{number}": "a" for number in range(101)}
    few = {"prices.csv": "b", "maps/one": "c"}
    assert folded(many | few).keys() == {"../data/", *few}
    assert folded(many)["../data/"] != folded(many | {"../data/0/0": "d"})["../data/"]
