import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from gymnasium import spaces

from qsweep.envs.images import Images
from qsweep.errors import UserError
from qsweep.pipeline.datasets.read import log_files
from qsweep.pipeline.spreadsheets import csv_reader
from tests.datasets.helpers import PLANE, THREE, as_lists, load, team_of

CLEAN = """\
episode,step,observation_0,observation_1,mask_0,mask_1,mask_2,action,reward,terminated
north,0,0.5,1250.25,1,1,1,1,1.5,0
north,1,-0.25,2,0,0,1,3,-2,1
north,2,0.75,3,0,0,0,,,
7,0,1.5,4,0,1,1,2,0.1,0
7,1,2.5,5,1,1,0,1,1e-3,0
"""
HEADER, *ROWS = CLEAN.splitlines()
EXPECTED = {
    "observation": [[0.5, 1250.25], [-0.25, 2], [0.75, 3], [1.5, 4], [2.5, 5]],
    "action": [0, 2, 0, 1, 0],
    "reward": [1.5, -2, 0, 0.1, 0.001],
    "terminated": [0, 1, 0, 0, 0],
    "has_action": [1, 1, 0, 1, 1],
    "is_last": [0, 0, 1, 0, 1],
    "mask": [[1, 1, 1], [0, 0, 1], [1, 1, 1], [0, 1, 1], [1, 1, 0]],
}


def read_log(name, team, masked):
    return load(name, team, masked).log


def read(text, team=None, masked=True):
    Path("log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_log("log.csv", team or team_of(), masked)


def read_step(team, masked=False, **cells):
    """A log of one terminated step, with a list for each field that has numbered columns."""
    row = {"episode": 0, "reward": 0, "terminated": 1}
    for field, values in ({"observation": [0, 0], "action": [1]} | cells).items():
        row |= {f"{field}_{number}": value for number, value in enumerate(values)}
    return read(pandas.DataFrame([row]).to_csv(index=False), team, masked)


def changed(line, **cells):
    rows = list(csv.reader([HEADER, *ROWS]))
    for heading, cell in cells.items():
        rows[line - 1][rows[0].index(heading)] = cell
    return "".join(",".join(row) + "\n" for row in rows)


def test_a_clean_log():
    log = read(CLEAN)
    assert as_lists(log) == EXPECTED
    assert [array.dtype for array in log] == ["float32", "int64", "float64", *[bool] * 4]


def test_masks_are_ignored_unless_they_are_asked_for():
    assert read(changed(2, mask_0="0", mask_1="what"), masked=False).mask is None


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "headings": CLEAN.replace(HEADER, HEADER.title().replace("_", " ").replace(",", " , ")),
    "title": f'Plant 3, "May"\n\n"two\nlines",,\n{CLEAN}',
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,,,,\n  \n,,\n"),
    "order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "words": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
    "1.0": changed(6, episode="7.0", action="1.0", terminated="0.0", mask_0="1.00"),
    "accents": CLEAN.replace("north", "e\u0301", 1).replace("north", "\xe9"),
    "thousands": changed(2, observation_1='"1,250.25"', reward=" +1.5 "),
    "repeated header": CLEAN.replace("7,0", f"{HEADER}\n7,0"),
    "notes": CLEAN.replace("\n", ',"a\nb"\n').replace('"a\nb"', "note", 1),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_log_as_a_spreadsheet_saves_it(text):
    assert as_lists(read(text)) == EXPECTED


REFUSED = [
    (changed(1, reward="pay"), "line 1: no column reward"),
    (changed(1, observation_1="x"), "line 1: no column observation_1"),
    (changed(1, step="observation_2"), "line 1: observation_2 is a column too many"),
    (changed(1, step="action_1"), "line 1: action or action_1 could each be the action"),
    (changed(1, step="Reward"), "line 1: two columns are named reward"),
    (CLEAN.replace("mask_", "m"), "line 1: no column mask.*mask_0 to mask_2.*use_action_mask"),
    (changed(5, action="4"), "line 5: action is 4, .* whole numbers from 1 to 3"),
    (changed(5, action="1.5"), "line 5: action is 1.5, which is outside"),
    (changed(5, action="1"), "line 5: action is 1, which the row's mask forbids"),
    (changed(3, observation_1="NaN"), "line 3: observation_1 is 'NaN'"),
    (changed(3, reward="-inf"), "line 3: reward is '-inf'"),
    (changed(3, reward="1e999"), "line 3: reward is '1e999'"),
    (changed(3, reward="3 kg"), "line 3: reward is '3 kg'"),
    (changed(3, reward=""), "line 3: reward is empty"),
    (changed(4, observation_0=""), "line 4: observation_0 is empty"),
    (changed(3, episode=""), "line 3: episode is empty"),
    (changed(6, observation_0="1e39"), r"line 6: observation_0 is 1e\+39, which is outside"),
    (changed(6, terminated="2"), "line 6: terminated is 2, which is not 0, 1"),
    (changed(6, mask_2="0.5"), "line 6: mask_2 is 0.5, which is not 0, 1"),
    (changed(6, action=""), "line 6: reward is 0.001, which needs an action"),
    (changed(6, episode="north"), "line 6: episode 'north' comes back after episode '7'"),
    (changed(2, episode="North"), "line 3: episode 'north' looks like episode 'North'"),
    (changed(5, terminated="1"), "line 6: a step follows a terminated one"),
    (changed(5, action="", reward=""), "line 5: action is empty, but the episode goes on"),
    (changed(6, step="0"), "line 6: step does not rise"),
    (changed(5, terminated="0,0"), "line 5: there are more cells than the 10 headings"),
    (CLEAN[:-8], "line 6: there are 10 headings, and this row has 8"),
    (changed(5, reward='"0,1"'), "line 5: '0,1' has a decimal comma, but '0.5'"),
    (changed(3, episode='"north'), "line 3: a quote opens here"),
    (f"{HEADER},note\n" + "".join(f'{row},"\n' for row in ROWS), "line 2: a quote opens here"),
    (f"{ROWS[0]}\n{CLEAN}", "line 1: this looks like a row"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_flaw_is_refused_with_its_line(text, message):
    with pytest.raises(UserError, match=f"^log.csv, {message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        (HEADER, "has no rows"),
        (f"{HEADER}\n\n,,\n", "has no rows"),
        (f"{HEADER}\n{ROWS[0]}\n{ROWS[3]}", "has no step to learn from"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
        ((CLEAN + "\n" * 20_000 + changed(2, episode="é")).encode("latin-1"), "is not UTF-8"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_log(text, message):
    with pytest.raises(UserError, match=f"^log.csv {message}"):
        read(text)


def test_a_step_after_a_truncation_starts_an_episode_though_its_label_is_the_same():
    log = read(f"{HEADER},truncated\n{ROWS[0]},0\n{changed(2, step='1').split()[1]},1\n{ROWS[1]},0")
    assert log.is_last.tolist() == [False, True, True]


@pytest.mark.parametrize("flaw", ["9,0,1,1,1,1,1,1,x,0,", "9,0", "0,0,1,1,1,1,1,1,1,0,"])
def test_lines_are_counted_through_titles_blanks_notes_and_chunks(flaw, monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 300)
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES_PER_COLUMN", 0)
    rows = "".join(f'{i // 7},{i},1,1,1,1,1,1,1,0,"a\r\nb"\r\n\r\n ,\r\n' for i in range(50))
    with pytest.raises(UserError, match="line 204: "):
        read(f"Title\r\n\r\n{HEADER},note\r\n{rows}{flaw}\r\n")


def test_a_late_cell_settles_the_decimal_mark_and_without_one_it_is_refused(monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 100)
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES_PER_COLUMN", 0)
    text = "episode;observation;action;reward;terminated\n" + "0;1;1;1.250;0\n" * 30
    team = team_of(spaces.Box(0, 1, (1,)))
    assert read(text + "0;0,5;1;1;0", team, False).reward[0] == 1250
    assert read(text + "0;0.5;1;1;0", team, False).reward[0] == 1.25
    with pytest.raises(UserError, match=r"line 2: reward '1.250' could be 1.25 or 1250"):
        read(text, team, False)


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_floats_keep_every_bit(style):
    values = np.random.default_rng(0).integers(2**64, size=2000, dtype=np.uint64).view(float)
    values = values[np.isfinite(values)]
    columns = {"episode": 0, "observation_0": values, "action": 1, "reward": values}
    text = pandas.DataFrame(columns | {"terminated": 0}).to_csv(**style)
    log = read(text, team_of(spaces.Box(-np.inf, np.inf, (1,), np.float64), scaled="auto"), False)
    assert log.reward.tobytes() == log.observation.tobytes() == values.tobytes()


def test_discrete_observations_are_numbers_in_the_order_of_the_leaves():
    parts = {"a": THREE, "b": spaces.Box(0, 9, (1,), np.uint8), "c": spaces.MultiDiscrete([2, 3])}
    team = team_of(spaces.Dict(parts))
    log = read_step(team, observation=[2, 7, 1, 0])
    assert log.observation.tolist() == [[0, 1, 0, 7, 0, 1, 1, 0, 0]]
    for column, value in [(0, 0), (0, 1.5), (1, 256), (1, -1), (3, 3)]:
        cells = [2, 7, 1, 0]
        cells[column] = value
        with pytest.raises(UserError, match=f"line 2: observation_{column} is {value}, which"):
            read_step(team, observation=cells)


def test_observations_are_scaled_as_the_encoder_scales_them():
    assert read_step(team_of(scaled=True), observation=[2, -8]).observation.tolist() == [[0.5, -2]]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (6, 5, 3), np.uint8),
        spaces.Box(0, 255, (2, 6, 5, 3), np.uint8),
        spaces.Box(0, 255, (6, 5), np.uint8),
        spaces.Box(-1, 1, (2, 6, 6)),
        spaces.Box(0, 1, (6, 6, 2), bool),
    ],
    ids=str,
)
def test_images_are_encoded_as_the_encoder_does(space):
    space.seed(0)
    team, image = team_of(space, images=Images.BOUNDED), space.sample()
    log = read_step(team, observation=image.ravel().tolist())
    assert team.encoder.pixels
    np.testing.assert_array_equal(log.observation[0], team.encoder(image), strict=True)


def test_a_box_action_goes_to_its_nearest_bin():
    space = spaces.Box(np.float32([-1, 0]), np.float32([1, 0.1]))
    # The bins are -1, -0.5, 0, 0.5 and 1, and then 0, 0.025, 0.05, 0.075 and 0.1.
    assert read_step(team_of(actions=space), action=[0.25, 0.1]).action.tolist() == [[2, 9]]
    assert read_step(team_of(PLANE, space, 25), action=[0.26, 0.02]).action.tolist() == [16]
    with pytest.raises(UserError, match=r"action_1 is 0.11, .* numbers from 0 to 0.1\.$"):
        read_step(team_of(actions=space), action=[0, 0.11])
    with pytest.raises(UserError, match="action_0 is empty"):
        read_step(team_of(actions=space), action=[None, 0.1])


def test_a_mask_may_be_by_part():
    space, cells = spaces.MultiDiscrete([2, 3]), {"action": [1, 2], "mask": [0, 0, 1, 0, 1]}
    joint, factored = team_of(actions=space), team_of(PLANE, space, 1)
    assert read_step(joint, True, **cells).mask.tolist() == [[1, 0, 1, 1, 0, 1]]
    assert read_step(factored, True, **cells).mask.tolist() == [[1, 1, 1, 0, 1]]
    with pytest.raises(UserError, match=r"action is \[1, 1\], which the row's mask forbids"):
        read_step(joint, True, **cells | {"action": [1, 1]})


def read_as_parquet(text, **types):
    Path("log.csv").write_text(text)
    pandas.read_csv("log.csv", dtype=types).rename(columns=str.upper).to_parquet("log.parquet")
    return read_log("log.parquet", team_of(), True)


def test_parquet_of_any_types():
    types = {"episode": "category", "action": "Int8", "terminated": "boolean", "reward": "str"}
    assert as_lists(read_as_parquet(CLEAN)) == as_lists(read_as_parquet(CLEAN, **types)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed(1, reward="pay"), ": no column reward"),
        (changed(3, reward="NaN"), ", row 2: reward is empty or NaN"),
        (changed(3, reward="inf"), ", row 2: reward is inf, which is not a finite number"),
        (changed(3, reward="some"), ", row 2: reward is 'some'"),
        (changed(6, episode="north"), ", row 5: episode 'north' comes back"),
        (HEADER, " has no rows"),
    ],
    ids=range(6),
)
def test_a_flaw_in_parquet_is_refused_with_its_row(text, message):
    with pytest.raises(UserError, match=f"^log.parquet{message}"):
        read_as_parquet(text)


def test_the_files_of_a_log():
    for name in ("a.CSV", "a.parquet", "a.xlsx"):
        Path(name).write_text("unread")
    assert log_files("a.CSV") == [Path("a.CSV")]
    for name, message in [("b.csv", "no log b.csv"), ("a.xlsx", "a log is"), (".", "a folder")]:
        with pytest.raises(UserError, match=message):
            log_files(name)
    with pytest.raises(UserError, match="could not be read as Parquet"):
        read_log("a.parquet", team_of(), False)


def test_importing_the_reader_loads_no_heavy_library():
    code = "import sys, qsweep.pipeline.datasets.read; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pandas", "pyarrow", "minari"} & set(loaded)


DIAL = spaces.Dict({"level": spaces.Box(0, 9, (1,)), "mode": spaces.Discrete(2)})


@pytest.fixture
def make_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))

    def make(last_action=2, **options):
        episodes = [
            minari.data_collector.EpisodeBuffer(
                observations={"level": np.float32([[1], [2], [3]]), "mode": np.array([0, 1, 1])},
                actions=np.array([1, action]),
                rewards=[0.5, 0.1],
                terminations=[False, ends],
                truncations=[False, not ends],
                infos={"action_mask": np.int8([[1, 0, 0], [0, 1, 1], [0, 0, 0]])},
            )
            for action, ends in [(3, True), (last_action, False)]
        ]
        with pytest.warns(UserWarning):  # It would like an author, a link and so on.
            minari.create_dataset_from_buffers(
                "plant/dial-v0", episodes, observation_space=DIAL, action_space=THREE, **options
            )

    return make


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_minari_dataset_by_its_id_or_folder(make_dataset, data_format):
    make_dataset(data_format=data_format)
    for name in ("plant/dial-v0", "root/plant/dial-v0"):
        assert as_lists(read_log(name, team_of(DIAL), True)) == {
            "observation": [[1, 1, 0], [2, 0, 1], [3, 0, 1]] * 2,
            "action": [0, 2, 0, 0, 1, 0],
            "reward": [0.5, 0.1, 0] * 2,
            "terminated": [0, 1, 0, 0, 0, 0],
            "has_action": [1, 1, 0] * 2,
            "is_last": [0, 0, 1] * 2,
            "mask": [[1, 0, 0], [0, 1, 1], [1, 1, 1]] * 2,
        }
        assert {"metadata.json"} < {file.name for file in log_files(name)}


def test_a_minari_dataset_is_refused_with_the_cause(make_dataset, monkeypatch):
    make_dataset(last_action=1)
    for team, message in [
        (team_of(DIAL), "episode 1, step 1: action is 1, which the row's mask forbids"),
        (team_of(DIAL, mask_name="mask"), "episode 0: neither its infos nor its observations"),
        (team_of(), "its observation space is Dict"),
        (team_of(spaces.Dict({**DIAL, "mode": spaces.Discrete(500)})), "its observation space"),
        (team_of(spaces.Dict({**DIAL, "level": spaces.Box(-1, 1, (1,))})), "its observation space"),
        (team_of(DIAL, spaces.Discrete(6, start=1)), "its action space is Discrete"),
    ]:
        with pytest.raises(UserError, match=message):
            read_log("plant/dial-v0", team, True)
    Path("root/plant/dial-v0/data/main_data.hdf5").write_text("damaged")
    with pytest.raises(UserError, match="could not be read as a Minari dataset"):
        read_log("plant/dial-v0", team_of(DIAL), False)
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(UserError, match=r"pip install 'minari\[hdf5\]'"):
        read_log("plant/dial-v0", team_of(DIAL), False)


def test_a_log_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    header = "episode,observation_0,observation_1,action,reward,terminated"
    Path(tmp_path, "log.csv").write_text(f"{header}\na,0,1,2,5,1\n")
    assert read_log("~/log.csv", team_of(), False).reward[0] == 5
