"""The MLflow UI and the reports in Chromium. `make test-browser` keeps screenshots of them."""

import os
import re
import shutil
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

import qsweep
from tests.end_to_end.projects import mlflow_links
from tests.helpers import tiny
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
SPACE = {
    "agent.gamma": {"low": 0.5, "high": 0.99},
    "agent.learning_rate": {"low": 0.01, "high": 0.1},
}
STUDY = {"agents": {"dqn": {}, "double": {"agent.double": True}}, "seeds": [0, 1]}
STUDY["tasks"] = {"pole": {}, "lake": {"env.id": "FrozenLake-v1"}}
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
        # MLflow's assistant would take a third of the window.
        close = page.get_by_role("button", name="Close").last
        page.add_locator_handler(
            page.get_by_text("Welcome to MLflow Assistant"), lambda: close.click()
        )
        yield page
        page.screenshot(path="last.png")


CHART = "[data-testid=experiment-view-compare-runs-card]"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A sweep, a benchmark and two runs in MLflow, with the links that `qsweep ui` gives."""
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        add_empty_store(folder)
        tracked = {"tracking.enabled": True, "train.seeds": [0], "train.total_steps": 800}
        poor = {"agent.learning_rate": 1e-7, "evaluate.max_episode_steps": 100}
        qsweep.sweep(
            tiny(changes=tracked | poor | {"sweep": SWEEP, "tracking.experiment": "sweep"}),
            workers=1,
        )
        qsweep.benchmark(tiny(changes=tracked | {"benchmark": STUDY}), workers=1)
        for gamma in (0.5, 0.99):
            qsweep.train(config := tiny(changes=tracked | {"agent.gamma": gamma}))
        qsweep.evaluate(config)
        qsweep.render(config)
    with mlflow_links(folder) as links:
        yield links, client_of(folder)


def chart(page, title):
    return page.locator(CHART).filter(has=page.locator("h4", has_text=re.compile(f"^{title}$")))


def colours(card, lines):
    expect(card.locator(".scatterlayer .trace:has(.point)")).to_have_count(lines)
    return set(
        card.locator(".scatterlayer .trace:has(.point) .js-line").evaluate_all(
            "all => all.map(line => line.style.stroke)"
        )
    )


def test_runs_overlay_and_one_links_to_its_report_its_video_and_its_model(page, project):
    links, client = project
    page.goto(links["CartPole-v1"])
    expect(page.locator(CHART).first.locator("h4")).to_contain_text("Returns/evaluation")
    assert len(colours(page.locator(CHART).first, 2)) == 2
    page.screenshot(path="curves.png")

    runs = runs_by_name(client, "CartPole-v1")
    row, seed = (runs[name].info for name in sorted(runs) if name.endswith(" gamma=0.99"))
    home = links["CartPole-v1"].partition("/runs")[0]
    page.goto(f"{home}/runs/{row.run_id}")
    expect(page.get_by_text("Try:").first).to_be_visible()
    page.screenshot(path="run.png")
    page.goto(
        urljoin(page.url, page.get_by_role("link", name="Open the report").get_attribute("href"))
    )
    expect(page.frame_locator("iframe").locator(".verdict")).to_contain_text("Return")
    page.screenshot(path="report-in-mlflow.png")

    page.goto(f"{home}/runs/{seed.run_id}/artifacts/rollouts/seed-0-episode-0.mp4")
    page.locator("video").evaluate("video => { video.muted = true; return video.play(); }")
    page.wait_for_function("document.querySelector('video').currentTime > 0")
    model = client.get_run(seed.run_id).outputs.model_outputs[0].model_id
    page.goto(f"{home}/models/{model}")
    for shown in ("final_return", "Parameters ("):
        expect(page.get_by_text(shown).first).to_be_visible()
    page.screenshot(path="model.png")


def test_a_sweep_compares_by_value_and_draws_its_winner_beside_its_start(page, project):
    links, client = project
    runs = runs_by_name(client, "sweep")
    page.goto(links["sweep"])
    name = page.get_by_role("link", name=re.compile(r"sweep fixed")).bounding_box()
    page.mouse.click(name["x"] - 32, name["y"] + name["height"] / 2)  # The + has no label.
    expect(page.locator(CHART).first.locator("h4")).to_contain_text("Returns/")
    assert len(colours(chart(page, "Returns/Test seeds"), 2)) == 2
    page.screenshot(path="sweep-opened.png")

    ids = ",".join(f'"{run.info.run_id}"' for run in runs.values())
    parent = next(run.info for run in runs.values() if "winner" in run.data.tags)
    home = links["sweep"].partition("/#")[0]
    page.goto(f"{home}/#/experiments/{parent.experiment_id}/runs/{parent.run_id}")
    expect(page.get_by_text(re.compile(r"Trial \d won, with .*gamma 0\.\d+"))).to_be_visible()
    page.screenshot(path="sweep-page.png")
    page.goto(f'{home}/#/compare-runs?runs=[{ids}]&experiments=["{parent.experiment_id}"]')
    axes = page.locator(".parcoords .axis-title")
    for key in SPACE:
        expect(axes.filter(has_text=key)).to_have_count(1)
    page.get_by_role("combobox").nth(1).focus()
    page.keyboard.press("ArrowDown")
    page.get_by_title("value", exact=True).last.click()
    expect(axes.filter(has_text="value")).to_have_count(1)
    page.keyboard.press("Escape")
    page.screenshot(path="sweep-compared.png")


def test_a_benchmark_has_a_chart_for_each_task_and_a_colour_for_each_agent(page, project):
    page.goto(project[0]["benchmark"])
    pole, lake = (colours(chart(page, f"Returns/{task}"), 2) for task in STUDY["tasks"])
    assert pole == lake and len(pole) == 2
    page.screenshot(path="benchmark.png")


def report_of_a_run(config, workers):
    qsweep.train(config)
    return qsweep.evaluate(config).folder / "report.html"


def test_the_reports_fit_a_laptop_and_a_phone_and_cut_off_no_score(page):
    config = tiny(changes={"sweep": SWEEP, "benchmark": STUDY})
    for run in (qsweep.sweep, qsweep.benchmark, report_of_a_run):
        result = run(config, workers=1)
        page.goto(getattr(result, "report", result).resolve().as_uri())
        for screen in (LAPTOP, PHONE):
            page.set_viewport_size(screen)
            expect(page.locator(".verdict").first).to_be_in_viewport()
            assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
            widths = page.locator("img, [role=img]").evaluate_all(
                "all => all.map(one => one.naturalWidth !== 0 && one.clientWidth)"
            )
            assert widths and min(widths) >= 300
            # Only a sweep's list of trials may need scrolling sideways.
            cut = page.locator(".scroll").evaluate_all(
                "all => all.map(one => one.scrollWidth > one.clientWidth)"
            )
            assert not any(cut[:-1] if run is qsweep.sweep else cut)
            page.screenshot(path=f"{run.__name__}-{screen['width']}.png", full_page=True)
    page.locator("video").evaluate("video => video.play()")
    page.wait_for_function("document.querySelector('video').currentTime > 0")


def test_long_names_push_no_verdict_off_a_phone(page):
    name = "a_name_of_very_many_words_" * 2
    rule = {name: "tests.diagnosis.sick:first_action"}
    config = tiny(changes={"tracking.run_name": name * 8, "evaluate.baselines": rule})
    page.set_viewport_size(PHONE)
    page.goto(report_of_a_run(config, workers=1).resolve().as_uri())
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)
    verdicts = page.get_by_text("Verdict", exact=True).bounding_box()
    assert verdicts["x"] + verdicts["width"] <= PHONE["width"]
