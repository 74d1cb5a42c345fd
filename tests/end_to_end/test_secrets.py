from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from tests.helpers import command, interrupted, run_stages, tiny, write_params
from tests.tracking.stores import add_empty_store
from tests.training.toys import Counter

SECRET = "abcdef0123456789abcdef"
REFERENCE = {"env.id": f"{__name__}:Service", "env.kwargs.token": {"from_env": "SERVICE_TOKEN"}}


class Service(Counter):
    def __init__(self, token):
        if token != SECRET:
            raise ValueError(f"{token!r} is not accepted")
        super().__init__()


@pytest.mark.parametrize(
    "setting",
    [
        f"env.kwargs.token={SECRET}",
        "env.kwargs.db={PASSWORD: hunter2}",
        f"env.kwargs.url=postgresql://me:{SECRET}@localhost/prices",
        f"env.wrappers=[{{id: 'a:B', kwargs: {{api_key: {SECRET}}}}}]",
        "env.kwargs.dsn=host=db password=hunter2",
        "env.kwargs.odbc=Server=db;Pwd=hunter2;",
        "env.kwargs.url=https://example.invalid/prices?access_token=hunter2",
        "env.kwargs.url=https://example.invalid/prices?sv=1&sig=hunter2",
        "env.kwargs.db_pass=hunter2",
        "env.kwargs.url=postgresql://me@example.invalid:hunter2@db/prices",
        "env.kwargs.url=postgresql://me:hun/hunter2@db/prices",
        "env.kwargs.dsn=me:hunter2@tcp(db:3306)/prices",
        f"env.kwargs.url=https://{SECRET}@example.invalid/prices",
        "env.kwargs.auth=[me, hunter2]",
        "env.kwargs.client_secret=hunter2",
        "env.kwargs.password_1=hunter2",
        """env.kwargs.settings='{"password": "hunter2"}'""",
        f"env.kwargs.service_key={SECRET}",
        f"env.kwargs.api_keys=[{SECRET}]",
        f"env.kwargs.broker_token={SECRET}",
        f"agent.objective_kwargs.note=ghp_{SECRET}",
        f"sweep.space.env.kwargs.token.choices=[{SECRET}]",
        f"benchmark.tasks.live={{env.kwargs.token: {SECRET}}}",
    ],
)
def test_a_literal_secret_is_refused_with_the_way_to_pass_it(setting):
    with pytest.raises(qsweep.UserError, match="from_env") as refusal:
        qsweep.load_config(preset="general", overrides=[setting])
    assert SECRET not in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_what_only_sounds_like_one_is_not():
    kwargs = {"token": "X", "max_tokens": 10**12, "credentials": "keys/service-account.json"}
    kwargs |= {"start_token": "<beginning_of_sequence>", "first_pass": 3, "url": "a?key=price"}
    kwargs |= {"sort_key": "closing_price_in_euros", "secret": "treasure", "secret_2": 123456}
    kwargs |= {"repository": "ssh://git@example.invalid:22/prices", "feed": "http://db:80/a@b"}
    assert tiny(changes={"env.kwargs": kwargs}).env.kwargs == kwargs


def test_a_value_from_the_environment_is_used_and_written_nowhere(monkeypatch, caplog):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    caplog.set_level("INFO", "qsweep")
    add_empty_store(Path())
    sweep = {"sweep.trials": 2, "sweep.seeds": [5], "sweep.test_seeds": [6], "train.seeds": [0]}
    config = tiny(changes=REFERENCE | sweep | {"tracking.enabled": True, "train.keep_state": True})
    write_params(config)
    run_stages(config)
    qsweep.sweep(config, workers=1)
    command("promote")
    written = files_in(Path())
    assert b"SERVICE_TOKEN" in written["params.yaml"] and b"SERVICE_TOKEN" in written["mlflow.db"]
    assert not [name for name, content in written.items() if SECRET.encode() in content]
    assert SECRET not in caplog.text


def test_an_error_hides_the_value_and_a_missing_variable_is_named(monkeypatch):
    with pytest.raises(qsweep.UserError, match="SERVICE_TOKEN, which is not set"):
        qsweep.train(tiny(changes=REFERENCE))
    monkeypatch.setenv("SERVICE_TOKEN", "an expired one")
    with pytest.raises(qsweep.UserError, match=r"'\$SERVICE_TOKEN' is not accepted"):
        qsweep.train(tiny(changes=REFERENCE))


KEEPER = """
import os, qsweep
SETTINGS = {}

class Keeper(qsweep.Plugin):
    def __init__(self, learner, token):
        self.header = f"Bearer {token}"

    def after_update(self, learner):
        SETTINGS.setdefault("key", os.environ["OTHER_TOKEN"])
        assert SETTINGS["key"] == os.environ["OTHER_TOKEN"]
        assert self.header == "Bearer " + os.environ["SERVICE_TOKEN"]
"""


def test_a_checkpoint_names_a_secret_that_the_code_has_kept(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    monkeypatch.setenv("OTHER_TOKEN", f"it's\\{SECRET[::-1]}")
    monkeypatch.syspath_prepend(Path.cwd())
    Path("keeper.py").write_text(KEEPER)
    kwargs = {"token": {"from_env": "SERVICE_TOKEN"}}
    config = tiny(changes={"agent.plugins": [{"id": "keeper:Keeper", "kwargs": kwargs}]})
    interrupted(config, at_step=100)
    written = b"".join(path.read_bytes() for path in Path("outputs").rglob("*") if path.is_file())
    assert b"Bearer" in written
    assert SECRET.encode() not in written and SECRET[::-1].encode() not in written
    assert qsweep.train(config).policies
