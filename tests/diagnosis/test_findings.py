"""Each fault is named first, its advice mends it, and a healthy run is left alone."""

import re
import shlex
from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.stages.environment_setup import environment_setup
from qsweep.pipeline.tracking.labels import config_tag
from tests.diagnosis import sick
from tests.helpers import read_json, rows, run_stages
from tests.tracking.stores import add_empty_store, client_of, runs_by_name

SMALL = {"env.num_envs": 8, "train.seeds": [0, 1], "train.total_steps": 12_000}
SMALL |= {"train.eval_every_steps": 1200, "train.log_every_steps": 1200}
SMALL |= {"model.hidden": [32], "agent.batch_size": 32, "agent.updates_per_step": 0.25}
SMALL |= {"render.episodes": 0, "tracking.enabled": False}


def config_of(task, changes=None):
    own = {"env.id": f"{sick.__name__}:{task}"}
    return qsweep.load_config(preset="general", overrides=SMALL | own | (changes or {}))


def evaluated(config):
    qsweep.train(config)
    return qsweep.evaluate(config)


def test_a_healthy_run_gets_no_finding_and_no_all_clear(caplog):
    caplog.set_level("INFO", "qsweep")
    add_empty_store(Path())
    tracked = {"tracking.enabled": True, "tracking.run_name": "run", "train.seeds": [0]}
    out = run_stages(config_of("Sign", {"env.kwargs.offset": 1000} | tracked))
    assert read_json("outputs/evaluate/diagnosis.json") == {"findings": []}
    page = (out / "evaluate/report.html").read_text()
    run = runs_by_name(client_of(Path()), f"{sick.__name__}:Sign")["run"]
    for text in (page, caplog.text, run.data.tags["mlflow.note.content"]):
        assert re.search("looked for .*a collapse.*cannot know.*qsweep sweep", text)
        assert "seeds that split" not in text and "your own baselines" not in text
    assert "verdict better" not in page


@pytest.mark.parametrize("seeds", [[0], [0, 1, 2, 3, 4]])
def test_luck_that_all_players_share_does_not_hide_a_lead(seeds):
    evaluation = evaluated(config_of("Market", {"train.seeds": seeds, "train.total_steps": 6000}))
    leads = [against.verdict for against in evaluation.baselines.values()]
    assert all(lead.word == "better" if seeds[1:] else lead.difference.value > 1 for lead in leads)
    assert evaluation.findings == []


def test_a_policy_that_misses_the_treasure_is_told_to_seek_novelty():
    sea = {"env.id": "qsweep/DeepSea-v0", "env.kwargs.size": 20, "agent.novelty": 0}
    evaluation = evaluated(config_of("Sign", sea))
    assert evaluation.iqm["return"].value <= 0
    assert evaluation.findings[0].kind == "no_reward"
    assert evaluation.findings[0].to_try == {"agent.novelty": 1}


def test_a_loss_to_a_rule_is_a_finding_with_the_tables_numbers():
    changes = {"train.seeds": [0, 1, 2, 3, 4], "train.total_steps": 3000}
    changes |= {"model.torso": "none", "evaluate.baselines.rule": f"{sick.__name__}:best_row"}
    evaluation = evaluated(config_of("Queue", changes))
    rule = evaluation.baselines["rule"]
    (message,) = (each.message for each in evaluation.findings if each.kind == "below_a_rule")
    assert rule.verdict.word == "worse" and str(rule.verdict.difference) in message
    assert f"{format_score(evaluation.iqm['return'].value)} (the IQM of 5 seeds)" in message


@pytest.mark.parametrize(
    "changes",
    [
        {"agent.gamma": 0},
        {"agent.epsilon.schedule": "constant", "agent.gamma": 0},
        {"agent.epsilon": {"start": 0.001, "end": 0.001}, "agent.gamma": 0},
    ],
)
def test_an_odd_key_that_does_no_harm_is_no_finding(changes):
    evaluation = evaluated(config_of("Market", changes))
    assert evaluation.baselines["random"].verdict.difference.value > 1.3  # The best is 5 / 3.
    assert evaluation.findings == []


def test_a_failure_is_not_put_down_to_a_plugin_or_to_a_horizon_that_suffices():
    changes = {"agent.gamma": 0, "agent.plugins": [f"{sick.__name__}:Idle"], "model.hidden": [1]}
    findings = evaluated(config_of("Sign", changes | {"train.total_steps": 3000})).findings
    keys = {key for finding in findings for key in finding.to_try}
    assert "model.hidden" in keys and not keys & {"agent.plugins", "agent.gamma"}


def test_observations_that_are_drawn_anew_need_no_memory():
    changes = {"train.seeds": [0, 1, 2], "train.total_steps": 3000, "evaluate.epsilon": 0.1}
    findings = evaluated(config_of("Desk", changes | {"evaluate.episodes": 100})).findings
    assert "needs_memory" not in [finding.kind for finding in findings]


def test_the_report_says_which_run_it_is_and_what_each_number_is_of():
    changes = {"train.total_steps": 3600, "agent.gamma": 0.25}
    config = config_of("Market", changes | {"evaluate.conditions.same": {"evaluate.episodes": 5}})
    evaluation = evaluated(config)
    page = Path("outputs/evaluate/report.html").read_text()
    assert f"<title>Run {config_tag(config)} on {sick.__name__}:Market" in page
    assert "<th>agent.gamma</th><td>0.25</td>" in page and "agent.learning_rate" not in page
    as_trained, under_condition = page.split("Under the condition same")
    first = format_score(evaluation.by_seed[0]["return"])
    assert f"{first} (seed 0)" in as_trained and "By seed" in under_condition
    end = format_score(float(rows("outputs/evaluate/learning-curve.csv")[-1]["return"]))
    assert f"curve ends at {end}, and the score is" in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "changes", "kind"),
    [
        ("Sign", {"model.hidden": [1]}, "trivial_policy"),
        ("Patience", {"agent.gamma": 0.1}, "short_horizon"),
        ("Sign", {"agent.learning_rate": 1e-7}, "learning_rate_too_low"),
        ("Sign", {"agent.learning_rate": 30, "model.layer_norm": False}, "learning_rate_too_high"),
        ("Sign", {"agent.reward_scale": 1e-9}, "bad_scale"),
        ("Sign", {"env.kwargs.offset": 1e4, "env.scale_observations": False}, "bad_scale"),
        ("Sign", {"train.total_steps": 1016, "agent.learning_rate": 4e-4}, "still_improving"),
        (
            "Patience",
            {"agent.epsilon": {"start": 0, "end": 0}, "train.seeds": [0, 1, 2, 3]},
            "too_little_exploration",
        ),
        (
            "Sign",
            {"env.wrappers": [{"id": "benchmarks.faults:PaysNothing", "train_only": True}]},
            "no_reward",
        ),
        (
            "Sign",
            {"env.wrappers": [{"id": f"{sick.__name__}:PaysForErrors", "train_only": True}]},
            "training_disagrees",
        ),
        ("Recall", {"model.history": 0}, "needs_memory"),
        ("Dose", {"env.action_bins": 3}, "coarse_actions"),
        ("Dose", {}, "long_horizon"),
        (
            "Queue",
            {"model.torso": "none", "evaluate.baselines.rule": f"{sick.__name__}:best_row"},
            "turned_off",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_first_finding_names_the_fault_and_its_advice_raises_the_score(task, changes, kind):
    config = config_of(task, changes)
    before = evaluated(config)
    first = read_json("outputs/evaluate/diagnosis.json")["findings"][0]
    assert first["kind"] == kind and re.search(r"\d", first["message"])
    typed = qsweep.load_config(
        preset="general", overrides=shlex.split(before.findings[0].options)[1::2]
    )
    assert typed == with_values(qsweep.load_config(preset="general"), first["try"])
    after = evaluated(with_values(config, first["try"]))
    assert after.iqm["return"].value > before.iqm["return"].value + 1


@pytest.mark.parametrize(
    ("task", "changes", "kind", "said"),
    [
        ("Lock", {}, "no_reward", "No reward was seen in 12,000 steps"),
        ("Ramp", {}, "training_disagrees", r"training ended at [45]\."),
        ("WalksThroughData", {}, "same_episodes", "All 20 scored episodes"),
        (
            "Costly",
            {"model.hidden": [1], "agent.learning_rate": 1e-9},
            "trivial_policy",
            "the action 0 scores 0.000",
        ),
    ],
)
def test_what_went_wrong_is_printed(task, changes, kind, said, caplog):
    findings = {finding.kind: finding for finding in evaluated(config_of(task, changes)).findings}
    assert re.search(said, findings[kind].message) and len(re.findall(said, caplog.text)) == 1
    assert findings[kind].message.rpartition(". ")[2] in caplog.text


def test_the_curves_hold_what_explains_a_failure():
    """At random, half the answers pay 1. A step's return is then 0.5 + 0.25 + ... to the end."""
    qsweep.train(
        config_of(
            "Sign",
            {
                "agent.epsilon.schedule": "constant",
                "agent.gamma": 0.5,
                "train.seeds": [0],
                "train.log_every_steps": 6000,
                "train.eval_every_steps": 0,
            },
        )
    )
    last = {name: float(value) for name, value in rows("outputs/train/curves.csv")[-1].items()}
    expected = sum(1 - 0.5**left for left in range(1, 11)) / 10
    assert last["discounted_return"] == pytest.approx(expected, abs=0.03)
    assert last["nonzero_rewards"] == pytest.approx(0.5, abs=0.03)
    assert last["action_share_0"] + last["action_share_1"] == pytest.approx(1)
    assert last["action_gap"] == pytest.approx(1, abs=0.15)
    assert 0 <= last["dormant_units"] < 1 and last["grad_norm"] > 0


def test_the_report_stands_alone_and_mlflow_links_to_it():
    add_empty_store(Path())
    out = run_stages(
        config_of(
            "Lock",
            {
                "render.episodes": 1,
                "tracking.enabled": True,
                "tracking.run_name": "run",
                "train.total_steps": 2400,
            },
        )
    )
    page = (out / "evaluate/report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count('role="img"') == 6 and "<video" in page and "No reward was seen" in page
    run = runs_by_name(client_of(Path()), f"{sick.__name__}:Lock")["run"]
    note = run.data.tags["mlflow.note.content"]
    assert f"runs/{run.info.run_id}/artifacts/evaluate/report.html)" in note and "No reward" in note


def test_a_sweep_whose_trials_tie_says_why_and_what_to_add():
    space = {"agent.epsilon.end": {"low": 0.01, "high": 0.1}}
    search = {"trials": 4, "seeds": [100], "test_seeds": [200, 201], "space": space}
    result = qsweep.sweep(config_of("Patience", {"agent.gamma": 0.1, "sweep": search}), workers=1)
    page = result.report.read_text()
    assert "4 of 4 trials score exactly 40.00" in page and "sweep.guesses=" in page
    assert "gamma 0.1" in result.advice[-1] and "test_seeds" not in page and "edge" not in page


def test_a_benchmark_says_why_nothing_learned():
    study = {"agents": {"a": {}, "b": {"agent.double": True}}, "seeds": [0]}
    result = qsweep.benchmark(
        config_of("Patience", {"agent.gamma": 0.1, "benchmark": study}), workers=1
    )
    assert re.search("No agent beat a trivial policy.*Try: -S agent.gamma=0.9", str(result))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.id": f"{sick.__name__}:TwoRewards"}, "pays 2 rewards a step.*RewardWrapper"),
        ({"env.id": f"{sick.__name__}:needs_a_file"}, "No such file.*prices-2024.csv"),
        ({"env.info_metrics": ["profit (%)"]}, "only letters, digits"),
        ({"env.id": "highway-fast-v0"}, "as module:Id"),
        ({"agent.objective": "__main__:f"}, "move the code into a file of its own"),
    ],
)
def test_a_refusal_names_the_cause_and_the_way_out(changes, message):
    with pytest.raises(qsweep.UserError, match=message):
        qsweep.train(config_of("Sign", changes))


def test_a_slow_environments_steps_are_announced(caplog):
    caplog.set_level("INFO", "qsweep")
    environment_setup(config_of("Slow"))
    # Each of 2 seeds trains for 12,000 steps, with 10 evaluations of 10 episodes. Checks take 700,
    # and choosing takes 4,000.
    assert re.search(r"train +30,601 +0:0\d:\d\d +train.total_steps", caplog.text)
    assert re.search(r"Playing 4000 random steps.*model.history", caplog.text)
    caplog.clear()
    environment_setup(config_of("Sign"))
    assert "ms a step" not in caplog.text


@pytest.mark.slow
def test_the_tutorials_poor_run_explains_itself_and_its_first_advice_solves_it():
    quiet = {"train.seeds": [0, 1, 2], "render.episodes": 0, "tracking.enabled": False}
    config = qsweep.load_config(preset="cartpole-untuned", overrides=quiet)
    findings = evaluated(config).findings
    assert [finding.kind for finding in findings[:3]] == [
        "short_horizon",
        "learning_rate_too_low",
        "too_much_exploration",
    ]
    assert evaluated(with_values(config, findings[0].to_try)).iqm["return"].value > 450
