"""The MLflow UI and the reports in Chromium. `make test-browser` keeps screenshots of them."""

import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import qsweep
from qsweep.pipeline.sweep.results.mlflow_layout import SweepLayout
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
        context = browser.new_context(viewport=LAPTOP)
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        context.route("**/mlflow/assistant/**", lambda route: route.abort())
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        page = context.new_page()
        expect.set_options(timeout=PATIENCE_MILLISECONDS)
        # MLflow's assistant would take a third of the window.
        close = page.get_by_role("button", name="Close").last
        page.add_locator_handler(
            page.get_by_text("Welcome to MLflow Assistant"), lambda: close.click()
        )
        yield page
        page.screenshot(path="last.png")


CHART = "[data-testid=experiment-view-compare-runs-card]"


LONG_SWEEP = SWEEP | {"trials": 104, "sampler": "random", "prune": False}
LONG_SWEEP["space"] = {
    "agent.learning_rate": {"low": 1e-5, "high": 0.1, "log": True},
    "agent.epsilon.schedule": {"choices": ["linear", "constant"]},
    "agent.epsilon.end": {"low": 0.01, "high": 0.1},  # A constant epsilon has no end.
    "train.total_steps": {"choices": [160, 240]},
}
TRACKED = {"tracking.enabled": True, "train.seeds": [0], "evaluate.max_episode_steps": 100}


def tracked(name, changes):
    return tiny(changes=TRACKED | {"tracking.run_name": name} | changes)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two runs, a sweep that fills more than a page, and a benchmark, as `qsweep ui` shows them."""
    folder = tmp_path_factory.mktemp("project")
    scores = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        add_empty_store(folder)
        for gamma in (0.5, 0.99):
            changes = {"agent.gamma": gamma, "train.total_steps": 800, "train.seeds": [0, 1]}
            qsweep.train(config := tracked(f"gamma {gamma}", changes), workers=1)
            scores[f"gamma {gamma}"] = qsweep.evaluate(config).iqm["return"].value
        qsweep.evaluate(config)
        qsweep.render(config)
        poor = {"agent.learning_rate": 1e-7, "sweep": LONG_SWEEP}
        sweep = qsweep.sweep(tracked("long sweep", poor), workers=1)
        scores["long sweep"] = sweep.score.value
        qsweep.benchmark(tracked(None, {"benchmark": STUDY}), workers=1)
    with mlflow_links(folder) as links:
        yield Project(folder, links, scores, sweep)


@dataclass
class Project:
    folder: Path
    links: dict
    scores: dict
    sweep: qsweep.SweepResult

    def open(self, page, name=None):
        """Follow the printed link, and then click the row with that name."""
        page.goto(self.links["CartPole-v1"])
        if name:
            page.get_by_role("link", name=name, exact=True).click()


def cells(page, column):
    """The texts in a column of the table of runs, from the top."""
    cell = page.locator(f'.ag-cell[col-id="{column}"]')
    expect(cell.first).to_be_visible()
    script = "all => all.map(one => [one.getBoundingClientRect().top, one.innerText.trim()])"
    # A name follows the hidden code of its colour.
    return [text.rpartition("\n")[2] for _, text in sorted(cell.evaluate_all(script))]


def follow(page, link):
    """Click a link in a description, and return the tab that it opens."""
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=link).click()
    return opened.value


def unfold_description(page):
    """Click `Show more`, and return the names of the pictures once all have loaded."""
    page.get_by_text("Show more").click()
    pictures = page.locator("img[src^=get-artifact]")
    for picture in pictures.all():
        expect(picture).not_to_have_js_property("naturalWidth", 0)
    return pictures.evaluate_all("all => all.map(one => one.src.split('/').pop())")


NAMES = "attributes.`Run Name`"


def chart(page, title):
    return page.locator(CHART).filter(has=page.locator("h4", has_text=re.compile(f"^{title}$")))


def colours(card, lines):
    expect(card.locator(".scatterlayer .trace:has(.point)")).to_have_count(lines)
    return set(
        card.locator(".scatterlayer .trace:has(.point) .js-line").evaluate_all(
            "all => all.map(line => line.style.stroke)"
        )
    )


def test_which_of_my_runs_is_best_takes_no_click(page, project):
    assert len(runs_by_name(client_of(project.folder), "CartPole-v1")) > 100
    project.open(page)
    shown = cells(page, "metrics.`final_return`")[:3]
    names = cells(page, NAMES)[:3]
    assert dict(zip(names, map(float, shown), strict=True)) == pytest.approx(project.scores)
    assert list(map(float, shown)) == sorted(map(float, shown), reverse=True)
    gammas = dict(zip(names, cells(page, "params.`agent.gamma`"), strict=False))
    assert (gammas["gamma 0.5"], gammas["gamma 0.99"]) == ("0.5", "0.99")
    expect(page.get_by_text("Load more")).to_have_count(0)
    page.screenshot(path="overview.png")

    page.locator("label:has(input[value=CHART])").click()
    assert len(colours(chart(page, "Returns/evaluation"), 3)) == 3
    page.screenshot(path="curves.png")


def test_how_is_my_sweep_doing_shows_while_it_runs_and_once_it_is_stopped(
    page, project, monkeypatch
):
    monkeypatch.chdir(project.folder)
    client = client_of(project.folder)
    experiment = client.get_experiment_by_name("CartPole-v1").experiment_id
    summary = re.compile(r"50% done, 2 trials: trial [01] leads with \d")
    ended = SweepLayout.ended

    def look_at_the_second_result(layout, trial, seeds):
        ended(layout, trial, seeds)
        if trial.number == 1:
            while not client.search_runs([experiment], "metrics.trials = 2"):
                time.sleep(0.2)
            project.open(page)
            expect(page.get_by_text(summary)).to_be_visible()
            project.open(page, "short sweep")
            for text in (summary, "best_so_far", "Running"):
                expect(page.get_by_text(text).first).to_be_visible()
            page.screenshot(path="sweep-running.png")
            assert len(cells(follow(page, "All trials"), "metrics.`value`")) == 2
            raise KeyboardInterrupt

    monkeypatch.setattr(SweepLayout, "ended", look_at_the_second_result)
    with pytest.raises(KeyboardInterrupt):
        qsweep.sweep(tracked("short sweep", {"sweep": SWEEP}), "short", workers=1)
    page.reload()
    for text in (summary, "best_so_far", "Killed"):
        expect(page.get_by_text(text).first).to_be_visible()


def test_what_mattered_takes_two_clicks_and_the_best_line_is_the_winner(page, project):
    winner = f"trial {project.sweep.winner} (winner)"
    project.open(page, "long sweep")
    expect(page.get_by_text(f"Trial {project.sweep.winner} won, with")).to_be_visible()
    pictures = unfold_description(page)
    assert pictures[0] == "importances.png" and "test-seeds.png" in pictures
    assert sum(name.startswith("score-") for name in pictures) == 2 + len(LONG_SWEEP["space"])
    page.screenshot(path="what-mattered.png")

    charts = follow(page, "Charts of the trials")
    axes = charts.locator(".parcoords .dimension")
    expect(axes).to_have_count(4)  # Some trials have no epsilon.end.
    expect(axes.last).to_contain_text("trials_beaten")
    expect(chart(charts, "cost vs. value").locator(".point")).to_have_count(100)
    charts.screenshot(path="charts-of-the-trials.png")
    charts.close()

    trials = follow(page, "All trials")
    assert cells(trials, "metrics.`rank`")[:3] == ["1", "2", "3"]
    assert cells(trials, NAMES)[0].startswith(winner)
    trials.screenshot(path="all-trials.png")
    trials.locator(".ag-header-select-all input:visible").first.click()
    trials.get_by_role("button", name="Compare").click()
    expect(trials.get_by_text("Comparing 100 Runs")).to_be_visible()
    trials.get_by_role("combobox").nth(1).focus()
    trials.keyboard.press("ArrowDown")
    trials.keyboard.type("trials_beaten")
    trials.keyboard.press("Enter")
    expect(trials.locator(".parcoords .axis-title", has_text="trials_beaten")).to_have_count(1)
    lines = trials.locator(".js-plotly-plot").first.evaluate("plot => plot.data[0].dimensions")
    lines = {axis["label"]: axis for axis in lines}
    assert sorted(lines["trials_beaten"]["values"]) == list(range(4, 104))
    best = lines["trials_beaten"]["values"].index(103)
    assert lines["agent.learning_rate"]["values"][best] == project.sweep.config.agent.learning_rate
    assert "not set" in lines["agent.epsilon.end"]["ticktext"]
    trials.keyboard.press("Escape")
    trials.screenshot(path="trials-compared.png")


def test_a_run_shows_its_curve_and_its_play_and_links_to_the_rest(page, project):
    project.open(page, "gamma 0.99")
    assert unfold_description(page) == ["curve-with-interval.png", "play.png"]
    page.screenshot(path="run.png")
    report = follow(page, "Open the report")
    expect(report.frame_locator("iframe").locator(".verdict").first).to_be_visible()
    report.close()
    seeds = follow(page, "Its seeds' curves")
    assert colours(chart(seeds, "Returns/evaluation"), 2)
    seeds.close()

    client = client_of(project.folder)
    seed = runs_by_name(client, "CartPole-v1")["seed 0: gamma 0.99"].info
    home = project.links["CartPole-v1"].partition("/runs")[0]
    page.goto(f"{home}/runs/{seed.run_id}/artifacts/rollouts/seed-0-episode-0.mp4")
    page.locator("video").evaluate("video => { video.muted = true; return video.play(); }")
    page.wait_for_function("document.querySelector('video').currentTime > 0")
    model = client.get_run(seed.run_id).outputs.model_outputs[0].model_id
    page.goto(f"{home}/models/{model}")
    expect(page.get_by_text("Parameters (").first).to_be_visible()
    expect(page.get_by_text("final_return", exact=True)).to_have_count(1)
    page.screenshot(path="model.png")


def test_a_benchmark_has_a_chart_for_each_task_and_a_colour_for_each_agent(page, project):
    page.goto(project.links["benchmark"] + "&compareRunsMode=CHART")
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
