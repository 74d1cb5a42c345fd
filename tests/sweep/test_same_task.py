"""Trials, folders and agents that change the environment are judged on one task, or not at all."""

from pathlib import Path

import pytest

import qsweep
from qsweep.errors import QsweepError, UserError, without_local_paths
from qsweep.pipeline.benchmark.cells import cells_of
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.variants import under_condition, with_condition
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.sweep.promote import promote
from qsweep.pipeline.task.same_task import undoing_keys
from qsweep.pipeline.task.task import make_task
from tests.helpers import WITHOUT_AUTO, command, write_params

COIN = {
    "env.id": "tests.sweep.coins:Coin",
    "env.num_envs": 1,
    "model.hidden": [8],
    "model.distribution": "none",
    "agent.warmup_steps": 50,
    "agent.learning_rate": 0.01,
    "train.seeds": [0, 1, 2, 3, 4],
    "train.total_steps": 400,
    "train.eval_every_steps": 200,
    "train.eval_episodes": 2,
    "evaluate.episodes": 10,
    "render.episodes": 0,
    "tracking.enabled": False,
    "sweep.seeds": [10],
    "sweep.test_seeds": [20, 21, 22, 23, 24],
    "sweep.sampler": "grid",
}


def coin(changes=None, **space):
    space = {f"env.kwargs.{key}": {"choices": values} for key, values in space.items()}
    changes = COIN | WITHOUT_AUTO | ({"sweep.space": space} if space else {}) | (changes or {})
    return qsweep.load_config(preset="general", overrides=changes)


@pytest.mark.parametrize(
    ("start", "trained", "scored"),
    [
        ({}, {"alive": 2}, {}),
        ({"alive": 1, "width": 2}, {"alive": 2, "width": 2}, {"alive": 1, "width": 2}),
        ({"alive": 1}, {"alive": 2, "width": 2}, {"alive": 1, "width": 2}),
        ({}, {"width": 2}, {"width": 2}),
    ],
)
def test_every_change_is_undone_but_those_of_the_spaces(start, trained, scored):
    start, trained = coin({"env.kwargs": start}), coin({"env.kwargs": trained})
    config, name = with_condition(trained, undoing_keys(start, make_task(trained)))
    assert (under_condition(config, name) if name else config).env.kwargs == scored


def test_a_wrapper_that_pays_is_undone_beside_one_that_changes_the_spaces():
    clip = {"id": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.5}}
    lift = {"id": "gymnasium.wrappers:ClipReward", "kwargs": {"min_reward": 0.5}}
    stack = {"id": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}}
    start, trained = coin({"env.wrappers": [clip]}), coin({"env.wrappers": [lift, stack]})
    config, name = with_condition(trained, undoing_keys(start, make_task(trained)))
    scored = under_condition(config, name).env.wrappers
    assert [wrapper.kwargs for wrapper in scored] == [clip["kwargs"], stack["kwargs"]]


def test_a_stored_failure_names_no_folder_of_this_machine():
    message = f"failed ({Path.cwd() / 'game.py'}, line 3), looking from {Path.cwd()}"
    assert without_local_paths(message) == "failed (./game.py, line 3), looking from ."


def test_the_users_condition_holds_as_well():
    start = coin(
        {"evaluate.conditions.val": {"env.kwargs.paid_for_width": 3, "evaluate.episodes": 7}}
    )
    trained = with_values(start, {"env.kwargs.alive": 2})
    scored = under_condition(
        *with_condition(trained, undoing_keys(start, make_task(trained), "val"))
    )
    assert (scored.env.kwargs, scored.evaluate.episodes) == ({"paid_for_width": 3}, 7)


def test_a_trial_does_not_win_by_paying_itself_and_its_score_replays():
    result = qsweep.sweep(coin(alive=[0.5, 2]), workers=1)
    assert result.verdict.word != "better"
    assert max(trial["value"] for trial in result.trials) <= 5
    promote(Path("outputs"), Path("params.yaml"), 2)
    promoted = qsweep.load_config()
    qsweep.train(promoted)
    scores = qsweep.evaluate(promoted)
    assert scores.conditions["start"].iqm["return"].value == result.trials[2]["value"]
    assert scores.iqm["return"].value == result.trials[2]["value"] + 10
    with pytest.raises(UserError, match="has its curve in another environment"):
        qsweep.sweep(coin({"sweep.metric": "auc"}, alive=[0.5, 2]), workers=1)


def test_other_spaces_get_no_verdict_if_trivial_policies_gain_too():
    result = qsweep.sweep(coin({"env.kwargs.paid_for_width": 1}, width=[3]), workers=1)
    assert (result.winner, result.verdict.word) == (1, "cannot tell")
    assert "not on one scale" in result.verdict.reason
    command("report")
    assert "not on one scale" in result.report.read_text()


def scored_folder(name, **kwargs):
    config = coin({"env.kwargs": kwargs})
    qsweep.train(config, name, workers=1)
    qsweep.evaluate(config, name)
    return name


def test_compare_says_how_to_score_two_folders_alike():
    folders = scored_folder("plain"), scored_folder("paid more", alive=2)
    verdict = qsweep.compare(*folders).matchups["paid more"].verdict
    assert (verdict.word, verdict.difference.low) == ("cannot tell", None)
    assert "qsweep evaluate --out 'paid more'" in verdict.reason.replace('"', "'")
    alike = qsweep.evaluate(coin(), "paid more").folder
    (matchup,) = qsweep.compare("plain", alike).matchups.values()
    assert not matchup.warning and abs(matchup.verdict.difference.value) < 1
    wide = qsweep.compare("plain", scored_folder("wide", width=2)).matchups["wide"]
    assert wide.warning and "same task" not in wide.verdict.reason


def test_a_benchmarks_agents_are_scored_on_their_task():
    agents = {"plain": {}, "paid": {"env.kwargs.alive": 2}, "wide": {"env.kwargs.width": 3}}
    changes = {"benchmark.agents": agents, "benchmark.seeds": [0, 1, 2, 3, 4]}
    result = qsweep.benchmark(coin(changes | {"env.kwargs.paid_for_width": 1}), workers=1)
    assert max(row["score"] for row in result.scores if row["agent"] == "paid") <= 10
    assert "not on one scale" in result.comparison.matchups["wide"].verdict.reason
    assert "better" not in [one.verdict.word for one in result.comparison.matchups.values()]


@pytest.mark.parametrize("strategy", [{}, {"sweep.sampler": None, "sweep.budget": 24}])
def test_a_setting_that_fails_is_one_failed_trial_with_its_cause(strategy, caplog):
    changes = strategy | {"sweep.seeds": [10, 11], "sweep.test_seeds": [20]}
    result = qsweep.sweep(coin(changes, trouble=["at once", "later", "nan", "none"]), workers=1)
    states = {trial.get("env.kwargs.trouble"): trial["state"] for trial in result.trials}
    failed = dict.fromkeys(["at once", "later", "nan"], "FAIL")
    assert states == failed | {None: "COMPLETE", "none": "COMPLETE"} and len(result.trials) == 5
    assert result.report.read_text().count("the solver blew up") == 2
    assert any("blew up" in line and "trouble later" in line for line in caplog.messages)


def test_starting_params_that_fail_end_the_sweep():
    with pytest.raises(QsweepError, match=r"starting params failed.*blew up"):
        qsweep.sweep(coin({"env.kwargs.trouble": "later"}, alive=[1]), workers=1)


def test_advice_on_a_benchmarks_task_works_and_an_idle_override_is_named(caplog):
    study = {"benchmark.tasks.short": {"train.total_steps": 60}, "benchmark.seeds": [0]}
    write_params(coin(study | {"agent.learning_rate": 1e-9, "env.kwargs.width": 1}))
    (cell,) = cells_of(qsweep.load_config())
    finding = Finding("a", "b", {"train.total_steps": 70})
    advice = finding.set_in({"train.total_steps": cell.place_of("train.total_steps")})
    assert cells_of(qsweep.load_config(overrides=advice.to_try))[0].config.train.total_steps == 70
    command("benchmark", "--workers=1", "-Strain.total_steps=50000", "-Sagent.gamma=0.5")
    (warning,) = [line for line in caplog.messages if "has no effect" in line]
    assert "-S benchmark.tasks.NAME.train.total_steps" in warning
