"""Params files as people and their editors write them."""

from pathlib import Path

import pytest

from qsweep import UserError, load_config

PLAIN = """\
env:
  id: CartPole-v1
agent:
  gamma: 0.9
  learning_rate: 0.0001
train:
  seeds: [3]
  total_steps: 1000000
"""


def load(content):
    Path("params.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config()


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n"),
        "\ufeff" + PLAIN,
        "# réglé à la main, 学习率\n" + PLAIN,
        "---\n" + PLAIN.rstrip(),
        PLAIN.replace("0.0001", "1e-4"),
        PLAIN.replace("0.0001", "'1e-4'"),
        PLAIN.replace("0.9", '"0.9"'),
        PLAIN.replace("1000000", "1e6"),
        PLAIN.replace("1000000", "1_000_000"),
        PLAIN.replace("1000000", "'1_000_000'"),
        PLAIN.replace("[3]", "3"),
        PLAIN.replace("[3]", "'3'"),
        PLAIN + "render:\n  # episodes: 2\n",
        PLAIN.replace("agent:\n", "  kwargs:\nagent:\n  epsilon:\n    # end: 0.1\n"),
    ],
)
def test_spellings_give_the_same_params(text):
    values = ["agent.gamma=0.9", "agent.learning_rate=1e-4", "train.seeds=[3]"]
    Path("empty.yaml").touch()
    config = load(text)
    assert config == load_config("empty.yaml", overrides=[*values, "train.total_steps=1000000"])
    assert (config.agent.learning_rate, config.train.total_steps) == (0.0001, 10**6)
    assert type(config.train.total_steps) is int


def test_kwargs_are_read_as_numbers_only_where_numbers_are_known_to_be_meant():
    kwargs = "{size: '8', episode_length: 1e3, cooperate: '0.5', img_mode: true}"
    own = load(f"env: {{id: qsweep/PredatorPrey-v0, kwargs: {kwargs}}}").env.kwargs
    assert repr(own) == "{'size': 8, 'episode_length': 1000, 'cooperate': 0.5, 'img_mode': True}"
    kwargs = "{map: '0110', mass: 1.0, noise: 1e-4, max_episode_steps: 1e3}"
    other = load(f"env: {{id: 'mine:Game-v0', kwargs: {kwargs}}}").env.kwargs
    assert repr(other) == "{'map': '0110', 'mass': 1.0, 'noise': 0.0001, 'max_episode_steps': 1000}"


def test_overriding_one_alias_leaves_the_other():
    load("env: {kwargs: {a: &same {x: 1}, b: *same}}")
    kwargs = load_config(overrides={"env.kwargs.a.x": 2}).env.kwargs
    assert kwargs == {"a": {"x": 2}, "b": {"x": 1}}


def chain_of_aliases(links, link):
    lines = [f"k{n + 1}: &k{n + 1} {link.replace('@', f'*k{n}')}" for n in range(links)]
    return "\n".join(["k0: &k0 1", *lines])


REFUSED = {
    "tab": ("agent:\n\tgamma: 0.9\n", "line 2: YAML allows no tab"),
    "duplicate": (PLAIN + "  seeds: [4]\n", 'line 9: found duplicate key "seeds"'),
    "pasted": (PLAIN.replace("gamma: ", "gamma:\N{NO-BREAK SPACE}"), "line 5: .*no-break space"),
    "unclosed": ("train:\n  seeds: [1, 2\nagent: {}\n", "line 3"),
    "latin-1": (b"env: {}\n\n# caf\xe9\n", "line 3: this is not UTF-8"),
    "utf-16": (PLAIN.encode("utf-16"), "Save the file as UTF-8"),
    "list": ("- gamma\n", "must hold sections of keys"),
    "python": ("env: !!python/name:os.getcwd\n", "line 1: could not determine a constructor"),
    "dotted": ("agent.gamma: 0.9\n", "agent.gamma: in a file, nest the key"),
    "number as key": ("agent: {1: 2}\n", "agent.1 is not a params key"),
    "large": ("#" * 256 * 1024 + "\n", "limit of 256 KiB"),
    "deep": ("a: " + "[" * 17 + "]" * 17, "line 1: params may nest 16 deep"),
    "deep by aliases": (chain_of_aliases(45, "{a: " * 14 + "@" + "}" * 14), "line 3: .* 16 deep"),
    "wide by aliases": (chain_of_aliases(9, "[@, @, @, @, @, @, @, @]"), "50,000 values"),
    "endless alias": ("a: &a [*a]", "line 1: params may nest"),
    "newer": ("format_version: 6\n", "newer qsweep"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_with_the_cause(case):
    content, message = REFUSED[case]
    with pytest.raises(UserError, match=message):
        load(content)


def test_the_deepest_allowed_nesting_loads():
    assert load("env: {kwargs: {a: " + "[" * 13 + "]" * 13 + "}}").env.kwargs["a"]


def test_a_missing_file_or_a_folder_is_named():
    with pytest.raises(UserError, match=r"There is no params\.yaml"):
        load_config()
    with pytest.raises(UserError, match=r"Could not read \.:"):
        load_config(".")
