from pathlib import Path

import pytest

import qsweep
from qsweep.errors import UserError
from qsweep.pipeline.analysis.tables import MAX_BYTES, read_table


def read(content):
    path = Path("scores.csv")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_table(path, ["task"], ["score"], max_rows=3)
    return [(row.text["task"], row.numbers["score"]) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        "task,score\npong,-1.5\nqbert,1234\n",
        "\ufefftask,score\r\npong,-1.5\r\nqbert,1234",
        "task,score\rpong,-1.5\rqbert,1234\r",
        "sep=;\ntask;score\npong;-1,5\nqbert;1.234\n",
        "task\tscore\npong\t\N{MINUS SIGN}1,5\nqbert\t1\N{NO-BREAK SPACE}234\n",
        'task,score\npong,-1.5\nqbert,"1,234"\n',
        'task, score\npong, -1.5\n "qbert", "1,234"\n',
        "Results, May;;\n\n Score ,notes,TASK\n-1.5,,pong\n,,\n1.234E+03,ok, qbert ,,\n",
        'task,score,notes\npong,-1.5,"two\nlines"\ntask,score,notes\nqbert,1234\n',
    ],
)
def test_what_spreadsheets_save_reads_alike(content):
    assert read(content) == [("pong", -1.5), ("qbert", 1234)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('task,score,note\npong,1,"\nqbert,2,\nenduro,3,"\n', "line 2: a quote opens here"),
        ('note,task,score\r\n",pong,1\r\n",qbert,2\r\n', "line 2: a quote opens here"),
        ('task;note;score\npong;;1\nqbert;";2,5\nenduro;";3\n', "line 3: a quote opens here"),
        ('task,score,note\npong,1,"so\nqbert,2,a 5" screen\n', "line 2: a quote opens here"),
        ("pong,1\ntask,score\nqbert,2\n", "line 1: this looks like a row"),
    ],
)
def test_no_row_is_lost_without_a_word(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_names_that_look_alike_are_alike():
    rows = read("task,score\ncaf\u00e9,1\ncafe\u0301\x00,1\n\x1b[32mcaf\u00e9\x1b[0m,1")
    assert rows == [("caf\u00e9", 1)] * 3


def test_three_decimals_in_a_plain_csv_are_decimals():
    assert read("task,score\npong,1.234\n") == [("pong", 1.234)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("task;score\npong;1.234\n", "line 2: score '1.234' could be 1.234 or 1234"),
        ('task,score\npong,"1,234"\n', "line 2: .* could be 1234 or 1.234"),
        ("task;score\npong;1,5\nqbert;2.5\n", "line 2: .*decimal comma.*line 3"),
        ("task,score\npong,1,5\n", "line 2: there are more cells than the 2 headings"),
        ("task,score\n\npong,NaN\n", "line 3: score is 'NaN'"),
        ("task,score\npong,1e999\n", "not a finite number"),
        ("task,score\npong,\n", "line 2: score is empty"),
        ('task,score,notes\npong,1,"oops\nqbert,2,\n', "line 2: a quote opens here"),
        ("task,reward\npong,1\n", "line 1: no column score"),
        ("task,score,Score\npong,1,2\n", "two columns are named score"),
        ("task,score\n", "no rows"),
        ("", "is empty"),
        ("1,2\n", "no header"),
        ("task,score\na,1\nscore,task\n2,b\n", "line 3: the header is repeated here"),
        ("task,score\npong,1\n".encode("utf-16"), "not UTF-8"),
        ("task,score\n" + "pong,1\n" * 4, "more than 3 rows"),
        pytest.param(b" " * (MAX_BYTES + 1), "larger than 5 MB", id="large"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


WANDB = """"Name","State","exp_name","env_id","seed","charts/episodic_return"
"a1","finished","dqn","CartPole-v1","1","210"
"a2","finished","dqn","CartPole-v1","2","190"
"b1","finished","c51","CartPole-v1","1","400"
"""
MLFLOW = """run_id,status,metrics.mean_reward,params.algo,params.env_id,params.seed
0a1,FINISHED,210.0,dqn,CartPole-v1,1
0a2,FINISHED,190.0,dqn,CartPole-v1,2
0b1,FINISHED,400.0,c51,CartPole-v1,1
"""


@pytest.mark.parametrize(
    ("text", "metric"),
    [(WANDB, "charts/episodic_return"), (MLFLOW, "return"), (MLFLOW, "mean_reward")],
)
def test_a_trackers_export_is_read(text, metric):
    Path("runs.csv").write_text(text)
    agents = qsweep.compare("runs.csv", metric=metric).agents
    assert {name: one.estimates["iqm"].value for name, one in agents.items()} == {
        "dqn": 200,
        "c51": 400,
    }


def test_runs_that_did_not_finish_are_named():
    rest = '"b2","crashed","c51","CartPole-v1","2",""\n"b3","running","c51","CartPole-v1","3","9"'
    Path("runs.csv").write_text(WANDB + rest)
    with pytest.raises(qsweep.UserError, match=r"line 5 \(crashed\); runs.csv, line 6 \(running\)"):
        qsweep.compare("runs.csv", metric="charts/episodic_return")
