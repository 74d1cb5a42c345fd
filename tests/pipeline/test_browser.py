"""The MLflow UI in Chromium. Run with QSWEEP_BROWSER_TEST=1; screenshots go to the tmp_path."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import qsweep
from tests.pipeline.helpers import tiny
from tests.pipeline.projects import mlflow_server
from tests.tracking.stores import add_empty_store, client_of, runs_by_name

pytestmark = pytest.mark.skipif(
    os.environ.get("QSWEEP_BROWSER_TEST") != "1", reason="set QSWEEP_BROWSER_TEST=1"
)

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MILLISECONDS = 90_000
SPACE = {"agent.gamma": {"low": 0.5, "high": 0.99}, "agent.epsilon.end": {"low": 0, "high": 0.5}}
SWEEP = {
    "trials": 4,
    "generation_size": 4,
    "seeds": [100],
    "test_seeds": [200, 201],
    "space": SPACE,
}


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1700, "height": 1300})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page.route("**/mlflow/assistant/**", lambda route: route.abort())
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        expect.set_options(timeout=PATIENCE_MILLISECONDS)
        yield page
        page.screenshot(path="last.png")


def test_curves_overlay_a_video_plays_and_a_sweep_shows_in_parallel_coordinates(page):
    add_empty_store(Path())
    tracked = {"tracking.enabled": True, "train.seeds": [0], "train.total_steps": 800}
    qsweep.sweep(
        tiny(changes=tracked | {"sweep": SWEEP, "tracking.experiment": "sweep"}), workers=1
    )
    for name, gamma in {"near": 0.5, "far": 0.99}.items():
        config = tiny(changes=tracked | {"tracking.run_name": name, "agent.gamma": gamma})
        qsweep.train(config)
    qsweep.render(config)
    client = client_of(Path())
    far = runs_by_name(client, "CartPole-v1")["far"].info
    trials = [run.info for name, run in runs_by_name(client, "sweep").items() if "trial " in name]
    with mlflow_server(Path()) as link:
        look_at(page, link, far, trials)


def look_at(page, link, far, trials):
    home = link.partition("/#")[0]
    page.goto(link)
    chart = page.locator("[data-testid=experiment-view-compare-runs-card]").first
    expect(chart.locator(".scatterlayer .trace:has(.point)")).to_have_count(2)
    expect(chart).to_contain_text(re.compile("near.*far|far.*near"))
    page.screenshot(path="curves.png")

    video = "artifacts/rollouts/seed-0-episode-0.mp4"
    page.goto(f"{home}/#/experiments/{far.experiment_id}/runs/{far.run_id}/{video}")
    page.locator("video").evaluate("video => { video.muted = true; return video.play(); }")
    page.wait_for_function("document.querySelector('video').currentTime > 0")
    page.screenshot(path="video.png")

    ids = ",".join(f'"{trial.run_id}"' for trial in trials)
    page.goto(f'{home}/#/compare-runs?runs=[{ids}]&experiments=["{trials[0].experiment_id}"]')
    axes = page.locator(".parcoords .axis-title")
    expect(axes.filter(has_text="agent.gamma")).to_have_count(1)
    expect(axes.filter(has_text="agent.epsilon.end")).to_have_count(1)
    page.screenshot(path="sweep.png")
