"""The MLflow UI and both reports in Chromium. `make test-browser` keeps screenshots of them."""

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
    os.environ.get("QSWEEP_BROWSER_TEST") != "1", reason="run `make test-browser`"
)

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAPTOP, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}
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
        page = browser.new_page(viewport=LAPTOP)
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
    far = runs_by_name(client, "CartPole-v1")["seed 0: far"].info
    trials = [run.info for name, run in runs_by_name(client, "sweep").items() if "trial " in name]
    with mlflow_server(Path()) as link:
        look_at(page, link, far, trials)


def look_at(page, link, far, trials):
    home = link.partition("/#")[0]
    page.goto(link)
    chart = page.locator("[data-testid=experiment-view-compare-runs-card]").first
    expect(chart.locator(".scatterlayer .trace:has(.point)")).to_have_count(2)
    expect(chart).to_contain_text(re.compile("near.*far|far.*near"))
    expect(chart.locator("h4")).to_contain_text("Returns/evaluation")
    lines = chart.locator(".scatterlayer .js-line")
    assert len(set(lines.evaluate_all("all => all.map(line => line.style.stroke)"))) == 2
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
    expect(page.get_by_text(re.compile(r"trial \d \(winner")).first).to_be_visible()
    page.screenshot(path="sweep.png")


def test_both_reports_fit_a_laptop_and_a_phone(page):
    study = {"agents": {"dqn": {}, "double": {"agent.double": True}}, "seeds": [0, 1]}
    config = tiny(changes={"sweep": SWEEP, "benchmark": study})
    for run in (qsweep.sweep, qsweep.benchmark):
        page.goto(run(config, workers=1).report.resolve().as_uri())
        for screen in (LAPTOP, PHONE):
            page.set_viewport_size(screen)
            expect(page.locator(".verdict").first).to_be_in_viewport()
            expect(page.get_by_role("heading", name="What to do next")).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
            widths = page.locator("img").evaluate_all(
                "all => all.map(one => one.naturalWidth && one.width)"
            )
            assert widths and min(widths) >= 300
            page.screenshot(path=f"{run.__name__}-{screen['width']}.png", full_page=True)
