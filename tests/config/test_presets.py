from pathlib import Path

import pytest
from ruamel.yaml import YAML

from qsweep import load_config
from qsweep.pipeline.config.keys import all_fields
from qsweep.pipeline.config.load import preset_summaries
from qsweep.pipeline.config.write import params_text
from qsweep.pipeline.project.init import use_preset

PARAMS = Path("params.yaml")


def missing_keys(path):
    """DVC can follow and set only the keys that are in the file."""
    sections, missing = {"": YAML(typ="safe").load(path)}, []
    for key, _ in all_fields():
        section, _, name = key.rpartition(".")
        if name in sections.get(section, {}):
            sections[key] = sections[section][name]
        else:
            missing.append(key)
    return missing


@pytest.mark.parametrize("name", preset_summaries())
def test_use_writes_a_preset_whole_and_unchanged(name):
    use_preset(name, PARAMS)
    assert load_config() == load_config(preset=name)
    assert missing_keys(PARAMS) == []


def test_the_checkouts_params_list_every_key():
    path = Path(__file__).parents[2] / PARAMS
    load_config(path)
    assert missing_keys(path) == []


def test_use_keeps_a_copy_only_of_a_file_with_edits():
    use_preset("maze", PARAMS)
    use_preset("cartpole", PARAMS)
    assert list(Path().glob("*.bak*")) == []
    for number in ("", "1"):
        edited = PARAMS.read_text() + f"# mine {number}\n"
        PARAMS.write_text(edited)
        use_preset("maze", PARAMS)
        assert Path(f"params.yaml.bak{number}").read_text() == edited


def test_awkward_text_survives_being_written():
    kwargs = {"map": ["0110", "no"], "note": "a: b # c\nnext, é", "nested": {"rate": 5e-5}}
    values = {"env.kwargs": kwargs, "train.warm_start": "{seed}.st", "tracking.run_name": "1e3"}
    config = load_config(preset="cartpole", overrides=values)
    PARAMS.write_text(params_text(config, "Heading"), encoding="utf-8")
    assert load_config() == config
