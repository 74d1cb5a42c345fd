"""The ONNX export and the MLflow model act as `load_policy` does, on every kind of space."""

from pathlib import Path

import gymnasium
import mlflow.pyfunc
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import qsweep
from benchmarks.tasks import hard
from qsweep.pipeline.task.streams import final_episodes
from qsweep.pipeline.tracking.logged_model import create_model, upload_model
from tests.helpers import FIXTURES, command, read_json, tiny
from tests.tracking.stores import add_empty_store, client_of

SHELF = Dict([("stock", Box(0, 100, (1,))), ("day", Discrete(3, start=1))])
NESTED = Dict(
    action_mask=MultiBinary(3),
    eye=Box(0, 1, (24, 24, 3)),
    memory=Box(-9, 9, (), np.int64),
    arm=Tuple([MultiDiscrete([[2, 3]], start=[[-1, 4]]), Box(1.7e9, 1.7e9 + 9, (2, 2), float)]),
)
KEYS = Dict(dict.fromkeys(["linear", "val_0", "arrays_0", "cat", "é /"], Box(0, 1, (1,))))
GRID = MultiDiscrete([2, 3], start=[1, -1])
CONTROLS = Dict(gears=GRID, lights=Tuple([MultiBinary(1), Discrete(2)]), pedal=Box(0, 0.3, (2, 1)))
# The observations, the actions, the form of any mask in `info`, and the params.
CASES = {
    "box": (Box(1e4, 2e4, (3,)), Discrete(4), None, {"model.distribution": "iqn"}),
    "discrete": (Discrete(5, start=-2), GRID, "parts", {"model.distribution": "c51"}),
    "dict": (SHELF, Discrete(2, start=-1), None, {"env.scale_observations": True}),
    "nested": (NESTED, Discrete(3), None, {"model.torso": "small"}),
    "recurrent": (
        Tuple([Box(0, 255, (2,), np.uint8), MultiBinary((2, 2))]),
        GRID,
        "joint",
        {"model.recurrent": "gru", "model.heads": 2},
    ),
    "image": (
        Box(0, 255, (2, 20, 24, 3), np.uint8),
        Discrete(3),
        "joint",
        {"model.torso": "small"},
    ),
    "float image": (Box(-1, 1, (5, 5, 6)), Discrete(3), None, {"model.torso": "minatar"}),
    "history": (
        Dict(shelf=SHELF, clock=Box(1.7e9, 1.7e9 + 9, (2,), float)),
        CONTROLS,
        "parts",
        {"model.history": 2, "model.ordered_actions": True},
    ),
    "history of an image's neighbours": (
        NESTED,
        Discrete(3),
        None,
        {"model.history": 1, "model.torso": "small"},
    ),
    "rows": (
        Dict(jobs=Box(0, 9, (3, 2)), at=Discrete(3), shop=Box(5, 9, (2,))),
        Discrete(3),
        "joint",
        {"model.torso": "rows", "model.history": 2, "model.distribution": "c51"},
    ),
    "text": (Dict(order=Text(30, charset="abé "), day=Discrete(2)), Discrete(2), None, {}),
    "keys": (KEYS, Discrete(2), None, {}),
    "table": (Discrete(2), MultiDiscrete([1, 2, 3]), "table", {}),
    "switches": (Discrete(2), MultiBinary(3), "switches", {}),
    "gymnasium": (Discrete(2), MultiBinary(3), "gymnasium", {"env.max_joint_actions": 1}),
    "continuous": (Discrete(5), Box(-1e7, 3, (2,), np.float64), None, {}),
    "factored": (Box(0, 1, (3,)), CONTROLS, "parts", {}),
    "mixed": (
        Box(0, 1, (3,)),
        Tuple([Box(0, 9, (), np.int16), GRID]),
        "parts",
        {"env.max_joint_actions": 30},
    ),
}


class Sampled(gymnasium.Env):
    def __init__(self, case):
        self.observation_space, self.action_space, self.mask_form, _ = CASES[case]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        observation, info = self.observation_space.sample(), {}
        if self.observation_space is NESTED:
            observation["action_mask"] = self.flags(3)
        elif self.mask_form == "parts":
            sizes = [2, 3, 2, 2] if self.action_space is CONTROLS else [2, 3]
            info["action_mask"] = np.concatenate(list(map(self.flags, sizes)))
        elif self.mask_form == "table":
            info["action_mask"] = self.flags(6).reshape(1, 2, 3)
        elif self.mask_form == "gymnasium":
            info["action_mask"] = np.int8(self.np_random.permutation(3))
        elif self.mask_form:
            info["action_mask"] = self.flags(6 if self.action_space is GRID else 3) != 0
        return observation, info

    def flags(self, count):
        return np.int8(self.np_random.permutation(count) < (count + 1) // 2)

    def step(self, action):
        assert self.action_space.contains(action)
        observation, info = self.show()
        return observation, 1000 * self.np_random.normal(), False, False, info


def by_name(value, name=""):
    """An observation's arrays, under the names that the manual gives them."""
    if isinstance(value, str):
        value = np.frombuffer(value.encode().ljust(64, b"\0"), np.uint8)
    if not isinstance(value, dict | tuple):
        return {"observations.memory" if name == "memory" else name or "observations": value}
    prefix = f"{name}." if name else "observations." * isinstance(value, tuple)
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, part in parts for k, v in by_name(part, f"{prefix}{key}").items()}


def logged_model(policy):
    add_empty_store(Path())
    client = client_of(Path())
    experiment = client.create_experiment("exports", Path("artifacts").resolve().as_uri())
    run = client.create_run(experiment).info.run_id
    upload_model(client, run, create_model(client, experiment, run, policy, False), policy)
    (model,) = client.search_logged_models([experiment])
    return mlflow.pyfunc.load_model(model.artifact_location)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_both_take_raw_observations_and_masks_and_give_the_environments_action(case):
    own = {"env.id": f"{__name__}:Sampled", "env.kwargs.case": case, "train.seeds": [0]}
    path = qsweep.train(tiny("general", own | CASES[case][3])).policies[0]
    printed = command("export", path)
    assert {file.name for file in Path().glob("[!.]*")} == {"outputs", "policy.onnx"}
    assert b".py" not in Path("policy.onnx").read_bytes()
    session, model = onnxruntime.InferenceSession("policy.onnx"), logged_model(path)
    for value in onnx.load("policy.onnx").graph.input:
        assert f"Input {value.name}: " in printed and value.doc_string

    env, policies = Sampled(case), [qsweep.load_policy(path) for _ in range(5)]
    env.reset(seed=0)
    for policy in policies:
        policy.reset()
    width = policies[0].memory_width
    dtype = np.float64 if case.startswith("history") else np.float32
    memory = {"memory": np.zeros((5, width), dtype)} if width else {}
    for _ in range(4):
        shown = [env.show() for _ in policies]
        rows = [by_name(observation) | info for observation, info in shown]
        inputs = {name: np.array([row[name] for row in rows]) for name in rows[0]} | memory
        if case == "table":
            inputs["action_mask"] = inputs["action_mask"].reshape(5, -1)
        q_values, actions = [], []
        for policy, (observation, _), row in zip(policies, shown, rows, strict=True):
            q_values.append(policy.q_values(observation))
            action = policy.act(observation, row.get("action_mask"))
            assert env.action_space.contains(action)
            actions.append(by_name(action, "actions"))

        names = [output.name.removeprefix("next_") for output in session.get_outputs()]
        exported = dict(zip(names, session.run(None, inputs), strict=True))
        served = model.predict(inputs["observations"] if len(inputs) == 1 else inputs)
        for found in (exported, served):
            for name in actions[0]:
                expected = [action[name] for action in actions]
                np.testing.assert_array_equal(found[name], expected, strict=True)
            np.testing.assert_allclose(found["q_values"], q_values, rtol=1e-3, atol=0.1)
        if memory:
            np.testing.assert_allclose(served["memory"], exported["memory"], atol=1e-5)
            memory = {"memory": exported["memory"]}


def test_a_policy_of_the_first_release_ships_with_its_scaling_and_mask():
    path = FIXTURES / "v1/policies/scaled-dict.safetensors"
    command("export", path)
    observation = {"action_mask": np.int8([1, 0, 0]), "speed": np.float32([5, 10]), "where": 1}
    inputs = {name: np.array([value]) for name, value in observation.items()}
    q_values, actions = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    policy = qsweep.load_policy(path)
    np.testing.assert_allclose(q_values[0], policy.q_values(observation), atol=1e-5)
    assert actions.tolist() == [0] == [policy.act(observation)] != [q_values.argmax()]
    with pytest.raises(qsweep.UserError, match="each of: where, speed, action_mask"):
        policy.predict({"speed": inputs["speed"]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "key"), [("Restock", "model.history"), ("SequencingAsSequence", "model.torso")]
)
def test_an_export_earns_what_its_policy_was_scored_with(name, key):
    values = {
        "env.id": f"benchmarks.tasks.hard:{name}",
        "train": {"seeds": [0], "total_steps": 8000},
        "evaluate.episodes": 4,
        "tracking.enabled": False,
    }
    config = qsweep.load_config(preset="general", overrides=values)
    path = qsweep.train(config).policies[0]
    assert read_json("outputs/train/summary.json")["choices"][key] in (4, "rows")
    command("export", path)
    session = onnxruntime.InferenceSession("policy.onnx")
    policy = qsweep.load_policy(path)
    env = getattr(hard, name)()
    total = 0
    for seed in final_episodes(0, 4).tolist():
        observation, _ = env.reset(seed=seed)
        policy.reset()
        memory = [np.zeros((1, policy.memory_width), np.float32)]
        done = False
        while not done:
            mask = None if name == "Restock" else env.action_masks()
            more = {"memory": memory[0]} if mask is None else {"action_masks": mask[None]}
            _, (action,), *memory = session.run(None, {"observations": observation[None], **more})
            assert action == policy.act(observation, mask)
            observation, reward, terminated, truncated, _ = env.step(action)
            total += reward
            done = terminated or truncated
    assert total / 4 == pytest.approx(qsweep.evaluate(config).by_seed[0]["return"])
