import re
import shutil
from pathlib import Path

import pytest

from qsweep import UserError, load_config
from qsweep.pipeline.project.init import preset_text
from qsweep.pipeline.sweep.promote import promote

OUT, PARAMS = Path("outputs"), Path("params.yaml")
RECORDS = OUT / "sweep" / "records.json"
HANDWRITTEN = """\
# My experiment — première
env: {id: Acrobot-v1, kwargs: {extra: 1}}  # the task
model:
  hidden:
  - 64  # wide
  - 64

# Learning
agent:
    gamma: 0.99     # discount
    learning_rate: 5.0e-4
    epsilon:
      # end: 0.1
train: {seeds: [1, 2]}
render: {episodes: 3}"""


@pytest.fixture
def stored():
    RECORDS.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "fixtures" / "records-v1.json", RECORDS)
    RECORDS.with_name("best.yaml").touch()


@pytest.mark.parametrize(
    "text", [HANDWRITTEN, preset_text("maze"), "# nothing yet"], ids=["own", "preset", "empty"]
)
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_the_winner_comes_with_all_it_ran_under_and_comments_stay(stored, text, newline, encoding):
    PARAMS.write_text(text + "\n", encoding, newline=newline)
    before, start = load_config(), PARAMS.read_bytes()[:4]
    promote(OUT, PARAMS)
    after, data = load_config(), PARAMS.read_bytes()
    assert (after.agent.gamma, after.model.hidden, after.agent.n_step) == (0.975, (32,), 3)
    assert (after.agent.epsilon.fraction, after.agent.epsilon.steps) == (0.5, None)
    assert after.env.kwargs == {"max_episode_steps": 50}
    assert (after.train.seeds, after.render) == (before.train.seeds, before.render)
    assert re.findall("#[^\r\n]*", data.decode(encoding)) == re.findall("#.*", text)
    assert data.startswith(start)
    assert data.count(b"\n") == data.count(newline.encode())


def test_lines_keep_their_style(stored):
    PARAMS.write_text(HANDWRITTEN)
    promote(OUT, PARAMS, 2)
    assert re.search(r"\n  gamma: 0.5 +# discount\n", PARAMS.read_text())
    assert "train: {seeds: [7]}" in PARAMS.read_text()


def test_an_edit_that_would_change_something_else_is_refused(stored):
    text = "env: {kwargs: &k {max_episode_steps: 9}}\nbenchmark: {tasks: {a: {env.kwargs: *k}}}\n"
    PARAMS.write_text(text)
    with pytest.raises(UserError, match="unchanged"):
        promote(OUT, PARAMS)
    assert PARAMS.read_text() == text


def test_what_cannot_be_promoted_is_explained(stored):
    with pytest.raises(UserError, match="no sweep in elsewhere"):
        promote(Path("elsewhere"), PARAMS)
    with pytest.raises(UserError, match="no trial 3"):
        promote(OUT, PARAMS, 3)
    RECORDS.with_name("best.yaml").unlink()
    with pytest.raises(UserError, match="no winner yet"):
        promote(OUT, PARAMS)
    for text, message in (('{"format_version": 99}', "Upgrade"), ('{"format_v', "damaged")):
        RECORDS.write_text(text)
        with pytest.raises(UserError, match=message):
            promote(OUT, PARAMS, 0)
