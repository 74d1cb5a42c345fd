import ast
import inspect
import pkgutil
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

import qsweep
import qsweep.envs
from qsweep.pipeline.cli.app import build_app
from qsweep.pipeline.config.keys import all_fields
from qsweep.pipeline.config.reference import refreshed

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_params_reference_is_current():
    page = (ROOT / "docs/params.md").read_text()
    assert page == refreshed(page), "run `make docs`"


@pytest.mark.slow
def test_the_python_examples_run(capsys):
    names = {}
    for example in blocks("python-api.md", "python"):
        exec(example, names)
    assert names["evaluation"].iqm["return"].value == 100
    assert names["videos"][0].stat().st_size > 0
    assert "winner" in capsys.readouterr().out


def test_the_own_environment_trains(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for source in blocks("own-code.md", "python"):
        name = source.partition("\n")[0].removeprefix("# ")
        (tmp_path / name).write_text(source)
        monkeypatch.delitem(sys.modules, Path(name).stem, raising=False)
    overrides = [*shlex.split(blocks("own-code.md", "sh")[0])[3::2], "tracking.enabled=false"]
    config = qsweep.load_config(preset="general", overrides=overrides)
    qsweep.train(config)
    assert qsweep.evaluate(config).iqm["return"].value == -7


def test_the_objective_in_the_manual_is_the_tested_example():
    code = blocks("own-ideas.md", "python")[0].removeprefix("# cql.py\n")
    assert (ROOT / "examples/cql.py").read_text().endswith(code)


def test_a_policy_acts_in_the_public_atari_game():
    overrides = {"train.total_steps": 12, "train.eval_every_steps": 0, "env.num_envs": 1}
    overrides["agent.warmup_steps"] = 0
    config = qsweep.load_config(preset="pong", overrides=overrides | {"tracking.enabled": False})
    policy = qsweep.load_policy(qsweep.train(config).policies[0])
    game = qsweep.envs.make_atari(config.env.id, **config.to_dict()["env"]["atari"])
    observation, _ = game.reset(seed=0)
    # The crop leaves no score digits and no wall: only the court's colour is on the edges.
    assert np.ptp(observation[:, [0, -1], 20:30]) == 0
    assert game.action_space.contains(policy.act(observation))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_params_keys_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = target or page.name
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    keys = dict(all_fields())
    for key in re.findall(r"`((?:model|agent|train|evaluate|render)\.[a-z_.]+)[`:]", text):
        is_entry = key.endswith(("gamma.end", "log_columns.ignored"))
        assert key in keys or is_entry or key.endswith((".predict", ".py")), key


def test_every_name_and_flag_that_the_manual_shows_exists():
    commands, text = typer.main.get_command(build_app()).commands, ""
    for page in PAGES:
        text += page.read_text() * (page.name != "architecture.md")
    code = "\n".join(re.findall(r"```sh\n.*?```|`qsweep [^`]*`", text, re.DOTALL))
    for name, rest in re.findall(r"(?:^|`)qsweep ([a-z][a-z-]*)([^`#|\n]*)", code, re.MULTILINE):
        flags = {flag for option in commands[name].params for flag in option.opts}
        assert set(re.findall(r" (--?[a-zA-Z-]+)", rest)) <= flags | {"--help"}, name
    for name in set(re.findall(r"\bqsweep\.[A-Za-z_][\w.]*\w", text)) - {"qsweep.key"}:
        assert pkgutil.resolve_name(name) is not None


def test_the_functions_have_the_signatures_and_results_that_the_manual_shows():
    page = (ROOT / "docs/python-api.md").read_text()
    for name, shown, result in re.findall(r"^\| `(\w+)\((.*?)\)` \| (.*)", page, re.MULTILINE):
        signature = inspect.signature(getattr(qsweep, name))
        for argument, default in re.findall(r"(\w+)=(\(\)|[^,]+)", shown):
            assert signature.parameters[argument].default == ast.literal_eval(default)
        if listed := re.match(r"`([A-Z]\w+)`[^:]*: ([^.]*)", result):
            kind = getattr(qsweep, listed[1])
            assert set(re.findall(r"`(\w+)", listed[2])) <= {*dir(kind), *kind.__annotations__}
