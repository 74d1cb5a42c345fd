"""Logs as their owners have them: other layouts, names, words and orders."""

import gzip
from pathlib import Path

import numpy as np
import pandas
import pytest
import yaml
from gymnasium import spaces

import qsweep
from qsweep.errors import UserError
from qsweep.pipeline.datasets.chunks import LogSchema
from qsweep.pipeline.datasets.read import read_log
from tests.datasets.helpers import as_lists, load, team_of

TWO = spaces.Discrete(2)
TEAM = team_of(actions=TWO)
LINE = team_of(spaces.Box(-99, 99, (1,)), TWO)


def play(seed=0, episodes=12):
    """A table of steps. Every third episode terminates, and the others meet a time limit."""
    random, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        length = random.integers(2, 6)
        seen = random.integers(-4000, 4000, (length + 1, 2)) / 1024
        for step in range(length):
            is_last = step == length - 1
            row = {"episode": episode, "step": step, "x": seen[step, 0], "y": seen[step, 1]}
            row |= {"action": random.integers(2), "reward": random.integers(-8, 9) / 16}
            row |= {"next_x": seen[step + 1, 0], "next_y": seen[step + 1, 1]}
            row |= {"terminated": is_last and episode % 3 == 0}
            rows.append(row | {"truncated": is_last and episode % 3 > 0})
    return pandas.DataFrame(rows)


def true_steps(table, with_truncated=True):
    return sorted(
        (
            row.x,
            row.y,
            row.action,
            row.reward,
            *([] if row.terminated else [row.next_x, row.next_y]),
        )
        for row in table.itertuples()
        if with_truncated or not row.truncated
    )


def steps_of(log):
    """What replay would learn from."""
    steps = []
    for row in np.flatnonzero(log.terminated | ~log.is_last):
        after = [] if log.terminated[row] else log.observation[row + 1].tolist()
        steps.append((*log.observation[row].tolist(), log.action[row], log.reward[row], *after))
    return sorted(steps)


def saved(table, name="log.csv", team=TEAM, style=None, **more):
    if name.endswith("parquet"):
        table.to_parquet(name)
    else:
        table.to_csv(name, **{"index": False} | (style or {}))
    return load(name, team, **more)


def written(text, team=LINE, **more):
    Path("log.csv").write_text(text, "utf-8")
    return load("log.csv", team, **more)


def named(table, observation, after, *others):
    names = {"x": observation.format(0), "y": observation.format(1)}
    names |= {"next_x": after.format(0), "next_y": after.format(1)}
    fields = ["action", "reward", "terminated", "truncated"]
    return table.rename(columns=names | dict(zip(fields, others, strict=False)))


def own(table):
    return named(table, "observation_{}", "next_observation_{}")


def in_sequence(table):
    return own(table).drop(columns=["next_observation_0", "next_observation_1"])


STYLES = [
    {},
    {"index": True},
    {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"},
    {"sep": "\t", "quoting": 1},
]


@pytest.mark.parametrize("seed", range(24))
def test_rows_that_carry_their_next_observation_lose_no_step_in_any_order(seed):
    random, table = np.random.default_rng(seed), play(seed)
    dropped = [name for name in ("episode", "step", "truncated") if random.random() < 0.4]
    rows = own(table).drop(columns=dropped)
    is_shuffled = random.random() < 0.6
    rows = rows.sample(frac=1, random_state=seed) if is_shuffled else rows
    name = random.choice(["log.csv", "log.csv.gz", "log.parquet"])
    loaded = saved(rows, name, style=STYLES[seed % 4])
    assert steps_of(loaded.log) == true_steps(table)
    assert f"all {len(table)} steps" in loaded.note
    returns = table.groupby("episode").reward.sum().tolist()
    assert set(loaded.returns) <= set(returns)
    if not dropped:
        assert len(loaded.returns) >= len(returns) - 1


def test_both_layouts_give_the_same_arrays():
    table = play()
    last = table[table.truncated]
    alone = pandas.DataFrame({"episode": last.episode, "x": last.next_x, "y": last.next_y})
    rows = pandas.concat([table, alone]).sort_index(kind="stable")
    assert as_lists(saved(in_sequence(rows)).log) == as_lists(saved(own(table)).log)


def test_rows_that_are_numbered_as_episodes_have_no_return():
    table = play()
    loaded = saved(own(table).assign(episode=range(len(table))).drop(columns="step"))
    assert steps_of(loaded.log) == true_steps(table)
    assert not len(loaded.returns)


@pytest.mark.parametrize(
    "names",
    [
        ("observations_{}", "next_observations_{}", "actions", "rewards", "terminals", "timeouts"),
        ("obs[{}]", "new_obs[{}]", "actions", "rewards", "terminateds", "truncateds"),
        ("State {}", "Next State {}", "Action", "Reward", "Terminal", "Timeout"),
        ("obs{}", "obs{}_next"),
    ],
    ids=["D4RL", "RLlib", "a spreadsheet", "twins"],
)
def test_the_usual_names(names):
    assert steps_of(saved(named(play(), *names)).log) == true_steps(play())


def test_the_names_of_d3rlpy():
    table = play()
    rows = named(table, "observation:{}", "after{}", "action:0", "reward", "terminals")
    rows["episode_terminals"] = table.terminated | table.truncated
    rows = rows.drop(columns=["episode", "step", "after0", "after1", "truncated"])
    assert steps_of(saved(rows).log) == true_steps(table, with_truncated=False)


@pytest.mark.parametrize("episode", [None, "counted by terminations"])
def test_a_timeout_ends_an_episode(episode):
    table = play()
    rows = in_sequence(table).rename(columns={"truncated": "timeouts"}).drop(columns="step")
    rows["episode"] = table.terminated.shift(fill_value=False).cumsum()
    loaded = saved(rows if episode else rows.drop(columns="episode"))
    assert steps_of(loaded.log) == true_steps(table, with_truncated=False)
    assert f"from {len(table) - 8} of the {len(table)} steps" in loaded.note


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_lists_in_cells(name, kind):
    table = play()
    rows = table.drop(columns=["x", "y", "next_x", "next_y"])
    rows["obs"] = list(map(kind, table[["x", "y"]].to_numpy()))
    rows["next_obs"] = list(map(kind, table[["next_x", "next_y"]].to_numpy()))
    np.testing.assert_allclose(
        np.concatenate(steps_of(saved(rows, name).log)), np.concatenate(true_steps(table)), 1e-6
    )
    rows.at[3, "obs"] = kind([1.0, 2.0, 3.0])
    with pytest.raises(UserError, match=r"(line 5|row 4): obs has 3 values, and 2 in the rows"):
        saved(rows, name)


BATTERY = team_of(
    spaces.Dict({"price": spaces.Box(0, 300, (1,)), "charge": spaces.Box(0, 1, (1,))}), TWO
)


def battery(price, charge):
    rows = {"episode": 0, price: 200.0, charge: [0.5] * 20, "action": 1, "reward": 1}
    return pandas.DataFrame(rows).assign(terminated=0)


@pytest.mark.parametrize(
    ("price", "charge", "is_named"),
    [("price", "charge", False), ("obs.price", "obs.charge", False), ("Price €", "Charge", True)],
)
def test_the_parts_of_a_dict_are_found_by_their_keys(price, charge, is_named):
    headings = {"observation": [price, charge]} if is_named else {}
    log = saved(battery(price, charge), team=BATTERY, headings=headings).log
    assert log.observation[0].tolist() == [0.5, 200]


def test_a_column_of_dicts_in_parquet():
    rows = battery("a", "b").drop(columns=["a", "b"])
    rows["obs"] = [{"price": [200.0], "charge": [0.5]}] * 20
    assert saved(rows, "log.parquet", BATTERY).log.observation[0].tolist() == [0.5, 200]


def test_a_value_in_the_wrong_part_of_the_observation_is_refused():
    with pytest.raises(UserError, match="20 values of observation_0 are far outside 0 to 1"):
        saved(battery("observation_0", "observation_1"), team=BATTERY)
    with pytest.raises(UserError, match="has price in the place of charge"):
        saved(battery("price", "soc"), team=BATTERY, headings={"observation": ["price", "soc"]})
    note = saved(battery("observation_1", "observation_0"), team=BATTERY).note
    assert "It reads observation_0 as charge, observation_1 as price." in note


def with_the_lines_that_the_refusal_gives(text):
    with pytest.raises(UserError) as refusal:
        written(text)
    lines = str(refusal.value).split("\n", 1)[1]
    train = qsweep.load_config(preset="general", overrides=yaml.safe_load(lines)).train
    schema = LogSchema(LINE, False, headings=train.log_columns, action_words=train.log_actions)
    return read_log("log.csv", schema)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Step,Sign,Action,Reward\n0,1,0,2\n1,2,1,3\n0,5,1,4\n1,6,0,0",
            [(1, 0, 2, 2), (5, 1, 4, 6)],
        ),
        ("obs,action,reward,done\n1,0,2,no\n2,1,3,yes", [(1, 0, 2, 2), (2, 1, 3)]),
        ("obs,action,reward,Game Over\n1,0,2,FALSCH\n2,1,3,WAHR", [(1, 0, 2, 2), (2, 1, 3)]),
        ("obs,action,reward,terminal,next\n1,0,2,0,7", [(1, 0, 2, 7)]),
        ("episode,obs,action,reward,terminal,hit_timeout\n0,1,0,2,0,1\n0,2,1,3,1,0", [(2, 1, 3)]),
        ("obs,action,reward,terminal\n1,Buy,2,0\n2,SELL,3,1", [(1, 0, 2, 2), (2, 1, 3)]),
        ("obs,action,reward,terminal,shift\n1,0,2,1,a", [(1, 0, 2)]),
    ],
    ids=["own headings", "done", "an end", "a next", "a timeout", "words", "an unknown column"],
)
def test_a_refusal_gives_lines_with_which_the_log_is_read(text, expected):
    assert steps_of(with_the_lines_that_the_refusal_gives(text).log) == expected


def test_words_for_actions():
    text = "obs,action,reward,terminal\n1,{},0,1\n1,{},0,1".format
    assert written(text(" hold", "Sell"), action_words=["sell", "hold"]).log.action.tolist() == [
        1,
        0,
    ]
    assert written(text("1.0", -1), action_words=["-1", "1"]).log.action.tolist() == [1, 0]
    assert written(text(1, 0), action_words=["sell", "hold"]).log.action.tolist() == [1, 0]
    for cells, words, message in [
        ((1, 0), ["-1", "1"], "line 3: action is '0', which is not one of train.log_actions"),
        (("no", "yes"), [], "line 2: action is 'no', which is not a number"),
        ((0, 1), ["a", "b", "c"], "has 3 words, and the task has 2 actions"),
    ]:
        with pytest.raises(UserError, match=message):
            written(text(*cells), action_words=words)


def timed(heading, times):
    rows = [f'a,"{time}",{number},1,1,0' for number, time in enumerate(times)]
    return "\n".join([f"episode,{heading},obs,action,reward,terminated", *rows])


HOURS = pandas.date_range("2026-03-01 14:00", periods=30, freq="h")
CLOCKS = ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S+01:00", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]


@pytest.mark.parametrize("clock", [*CLOCKS, "step", "seconds"])
def test_no_step_is_joined_across_a_gap_or_against_the_clock(clock):
    heading = "step" if clock == "step" else "timestamp"
    times = HOURS.strftime(clock) if "%" in clock else np.arange(30) * 4
    assert np.flatnonzero(written(timed(heading, times)).log.is_last).tolist() == [29]
    loaded = written(timed(heading, np.delete(times, 20)))
    assert np.flatnonzero(loaded.log.is_last).tolist() == [19, 28]
    assert f"precede a gap in {heading}, the first at log.csv, line 22" in loaded.note
    assert not len(loaded.returns)
    swapped = timed(heading, times[[0, 2, 1, *range(3, 30)]])
    with pytest.raises(UserError, match=f"line 4: {heading} does not rise"):
        written(swapped)
    assert written(swapped, headings={"ignored": [heading]}).log.is_last.sum() == 1


def test_irregular_times_are_no_gaps():
    times = np.random.default_rng(0).exponential(size=50).cumsum()
    assert written(timed("time", times)).log.is_last.sum() == 1


def test_a_second_header_in_another_order_is_refused():
    text = "obs,action,reward,terminated\n1,1,0,1\nobs,action,terminated,reward\n1,1,1,0"
    with pytest.raises(UserError, match="line 3: the header is repeated here with its columns in"):
        written(text)


def test_a_log_that_would_lose_its_paying_steps_is_refused():
    table = play(episodes=30).assign(reward=lambda rows: rows.truncated * 1.0)
    with pytest.raises(
        UserError, match=r"would lose 20 of .* 100% of its reward.*next_observation"
    ):
        saved(in_sequence(table))


def test_episodes_that_cannot_be_told_apart_are_refused():
    text = "obs,action,reward,terminated\n" + "1,1,1,0\n" * 11
    assert written(text, step_limit=11).log.is_last.sum() == 1
    with pytest.raises(UserError, match="line 2: no episode ends within 10 steps"):
        written(text, step_limit=10)


def test_a_next_observation_needs_its_mask():
    text = "obs,mask,action,reward,terminated,next_obs,next_mask\n"
    text += '1,"[1, 1]",0,2,0,7,"[0, 1]"\n3,"[1, 0]",0,2,1,,\n'
    assert written(text, masked=True).log.mask.tolist() == [[1, 1], [0, 1], [1, 0]]
    loaded = written(text, masked=True, headings={"ignored": ["next_mask"]})
    assert (
        "1 of the 2 steps of log.csv. The others are not terminated, and no row has the mask"
        in (loaded.note)
    )


def test_a_damaged_archive_is_named():
    Path("log.csv.gz").write_bytes(gzip.compress(timed("step", range(999)).encode())[:-30])
    with pytest.raises(UserError, match=r"Could not read log\.csv\.gz"):
        load("log.csv.gz", LINE)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("log_columns", {"rewards": "pay"}, "rewards is none of episode, step"),
        ("log_actions", ["Buy", "buy"], "one word twice"),
    ],
)
def test_bad_params(key, value, message):
    with pytest.raises(UserError, match=message):
        qsweep.load_config(preset="general", overrides={f"train.{key}": value})


@pytest.mark.parametrize("nexts", ["nextPrice,nextCharge", "priceNext,chargeNext"])
def test_the_next_observations_columns_are_paired_with_the_observations(nexts):
    part = spaces.Box(0, 9, (1,))
    team = team_of(spaces.Dict({"price": part, "charge": part}), TWO)
    Path("log.csv").write_text(f"price,charge,action,reward,{nexts},terminated\n3,1,1,0,4,2,0")
    with pytest.raises(UserError) as refusal:
        load("log.csv", team)
    advised = yaml.safe_load(str(refusal.value).partition("\n")[2])["train"]["log_columns"]
    for headings in (advised, {"next_observation": nexts.split(",")}):
        log = load("log.csv", team, headings=headings).log
        assert log.observation.tolist() == [[1, 3], [2, 4]]


def test_the_note_says_which_column_is_which_part_of_an_action():
    team = team_of(spaces.Box(0, 9, (1,)), spaces.Dict({"move": TWO, "fire": TWO}))
    Path("log.csv").write_text("obs,action_0,action_1,reward,terminated\n1,1,0,0,1")
    assert "It reads action_0 as fire, action_1 as move." in load("log.csv", team).note


@pytest.mark.parametrize("clock", ["%H:%M:%S", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d %H:%M:%S,123"])
def test_more_ways_to_write_a_time_show_that_it_falls(clock):
    times = pandas.date_range("2024-01-01 10:00", periods=3, freq="min").strftime(clock)
    assert written(timed("time", times)).log.is_last.sum() == 1
    with pytest.raises(UserError, match="does not rise"):
        written(timed("time", times[::-1]))


def test_a_time_that_is_not_understood_is_asked_about():
    with pytest.raises(UserError, match=r"line 2: time is no number.*log_columns.ignored"):
        written(timed("time", ["morning", "noon"]))


def test_a_date_is_read_beside_the_time_of_day():
    moments = np.delete(pandas.date_range("2024-01-20", periods=40, freq="12h"), range(20, 30))
    rows = [f"a,{moment:%Y-%m-%d},{moment:%H:%M},1,1,1,0" for moment in moments]
    loaded = written("\n".join(["episode,date,time,obs,action,reward,terminated", *rows]))
    assert np.flatnonzero(loaded.log.is_last).tolist() == [19, 29]


@pytest.mark.parametrize("headings", ["episode,env_id", "note,info.episode_id"])
def test_a_column_that_may_tell_episodes_apart_is_asked_about(headings):
    with pytest.raises(UserError, match="which episode a row belongs to"):
        written(f"{headings},obs,action,reward,terminated\na,0,1,1,1,0\na,1,2,1,1,1")


def test_a_last_observation_is_not_joined_across_a_gap():
    text = "episode,step,obs,action,reward,terminated\na,0,0,1,1,0\na,1,1,1,1,0\na,57,3,,,"
    loaded = written(text)
    assert "1 of the 2 steps" in loaded.note and not len(loaded.returns)
