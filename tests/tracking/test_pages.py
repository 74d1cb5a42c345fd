"""What a run's page in MLflow says and shows."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

import qsweep
from qsweep.pipeline.rendering.strips import FRAME_SIDE, GAP, LABEL_WIDTH, LINE_HEIGHT
from tests.helpers import interrupted, tiny
from tests.tracking.stores import add_empty_store, client_of, runs_by_name

TRACKED = {"tracking.enabled": True, "tracking.run_name": "run", "tracking.experiment": "pages"}


class Dawn(gymnasium.Env):
    """Ten steps, each of whose images is 20 shades lighter than the one before."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, 10, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, sight="good"):
        self.render_mode = render_mode
        self.sight = sight

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(1, self.steps, np.float32), float(action), self.steps == 10, False, {}

    def render(self):
        if self.sight == "broken":
            raise RuntimeError("there is no screen")
        return np.full((8, 8, 3), 20 * self.steps, np.uint8) if self.sight == "good" else None


def dawn(**changes):
    own = {"env.id": f"{__name__}:Dawn", "train.seeds": [0]}
    return tiny(changes=TRACKED | own | changes)


@pytest.fixture(autouse=True)
def store():
    add_empty_store(Path())


def shades_of_the_strips():
    """The shade in the middle of each frame, by row."""
    (file,) = Path("mlartifacts").rglob("play.png")
    pixels = np.asarray(Image.open(file))[..., 0]
    rows = pixels[GAP + FRAME_SIDE // 2 :: FRAME_SIDE + LINE_HEIGHT + GAP]
    return rows[:, LABEL_WIDTH + FRAME_SIDE // 2 :: FRAME_SIDE + GAP].tolist()


def test_a_resumed_run_has_a_strip_for_each_evaluation_and_the_same_outputs_as_untracked():
    interrupted(dawn(), at_step=120)
    for out, config in (("outputs", dawn()), ("untracked", dawn(**{"tracking.enabled": False}))):
        qsweep.train(config, out)
        qsweep.evaluate(config, out)
    assert shades_of_the_strips() == [[0, 40, 80, 120, 160, 200]] * 3
    for name in ("evaluate/metrics.json", "evaluate/seeds.csv", "train/seed-0/policy.safetensors"):
        assert Path("outputs", name).read_bytes() == Path("untracked", name).read_bytes()


def test_at_most_ten_policies_are_kept_and_only_for_the_policy_that_they_led_to():
    qsweep.train(dawn(**{"train.eval_every_steps": 8}))
    steps = [int(file.stem) for file in Path("outputs/.qsweep/periodic").glob("*/*")]
    assert sorted(steps) == list(range(8, 201, 24))
    other = dawn(**{"train.eval_every_steps": 0, "agent.gamma": 0.5})
    qsweep.train(other)
    qsweep.evaluate(other)
    assert not list(Path("outputs/.qsweep/periodic").iterdir())
    assert not list(Path("mlartifacts").rglob("play.png"))


@pytest.mark.parametrize("sight", ["none", "broken"])
def test_an_environment_that_cannot_draw_has_its_curve_and_no_strip(sight):
    config = dawn(**{"env.kwargs.sight": sight})
    qsweep.train(config)
    qsweep.evaluate(config)
    page = runs_by_name(client_of(Path()), "pages")["run"].data.tags["mlflow.note.content"]
    assert "curve-with-interval.png" in page and "play.png" not in page


def test_a_run_whose_seeds_all_diverged_says_so():
    config = tiny(changes=TRACKED | {"agent.learning_rate": 1e30, "agent.optimizer": "sgd"})
    with pytest.raises(qsweep.QsweepError) as caught:
        qsweep.train(config)
    runs = runs_by_name(client_of(Path()), "pages")
    assert runs["run"].data.tags["summary"] == f"Failed: {caught.value}"
    assert "Every seed diverged" in runs["run"].data.tags["mlflow.note.content"]
    assert runs["seed 1: run"].data.tags["summary"].startswith("Diverged at step")
