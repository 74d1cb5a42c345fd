"""Where runs are recorded: a SQLite file in the project, or what MLFLOW_TRACKING_URI names."""

import configparser
import os
import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from qsweep.files import state_folder

ARTIFACT_ROOT_TAG = "qsweep.artifact_root"
NAME_TAG = "mlflow.runName"
COLOUR_TAG = "mlflow.runColor"
SECONDS_TAG = "qsweep.training_seconds"
NOTE_TAG = "mlflow.note.content"
"""The tag that holds the description on a run's page."""
SUMMARY_TAG = "summary"
PARENT_TAG = "mlflow.parentRunId"
SERIES_TAG = "qsweep.series"
"""The tag of runs that replace each other. The one that was opened last has the others under it."""
# Only the store knows ids. So a description or a view has these, which the mirror fills in.
RUN_ID = "#own-run-id"
EXPERIMENT_ID = "#own-experiment-id"
OWN_ARTIFACTS = "#own-artifacts"
CODE_FOLDER = "code"
"""The folder among a run's artifacts that holds the modules of a user's torso."""
NO_OUTSIDE_CALLS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

_SQLITE = "sqlite:///"
_DATABASES = ("postgresql", "mysql", "mssql", "sqlite")
_CREATION_TIMEOUT_SECONDS = 120
_COLUMNS_WITH_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def tracking_uri() -> str:
    """The URI in MLFLOW_TRACKING_URI, or else that of `mlflow.db` in the project."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"


def client_uri(root: Path) -> str:
    """What an `MlflowClient` is given, in whichever folder it runs."""
    store = local_store(root)
    return store.uri if store else tracking_uri()


def is_server() -> bool:
    """Whether runs go to a tracking server, as opposed to a database or a folder."""
    return tracking_uri().startswith(("http", "databricks"))


def store_address() -> str:
    """The store's name in messages and in the outbox, with all else that says where runs go."""
    address = without_credentials(tracking_uri()).partition("?")[0].rstrip("/")
    details = _databricks_hosts(address) if address.startswith("databricks") else []
    if workspace := os.environ.get("MLFLOW_WORKSPACE"):
        details.append(f"workspace {workspace}")
    return f"{address} ({', '.join(details)})" if details else address


def _databricks_hosts(uri: str) -> list[str]:
    """The hosts that a variable and a profile give for a Databricks URI, which names none."""
    variables = os.environ
    profile = uri.partition("://")[2] or variables.get("DATABRICKS_CONFIG_PROFILE") or "DEFAULT"
    profiles = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error, UnicodeDecodeError):
        profiles.read(variables.get("DATABRICKS_CONFIG_FILE") or Path.home() / ".databrickscfg")
    hosts = variables.get("DATABRICKS_HOST"), profiles.get(profile, "host", fallback=None)
    return [without_credentials(host).rstrip("/") for host in hosts if host]


def without_credentials(text: str) -> str:
    """The text without the `user:password@` part of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]\S*@", "", text)


def local_store(root: Path) -> "LocalStore | None":
    """The SQLite store of the project at `root`, or None if runs go to another kind of store."""
    uri = tracking_uri()
    if not uri.startswith(_SQLITE):
        return None
    return LocalStore(root / uri.removeprefix(_SQLITE).partition("?")[0])


def artifact_root(root: Path) -> str | None:
    """Where artifacts go, unless a server decides that.

    With a database alone, MLflow would choose the current folder, which DVC may throw away.
    """
    if store := local_store(root):
        return store.artifact_root
    return _artifacts_in(root) if tracking_uri().startswith(_DATABASES) else None


def _artifacts_in(folder: Path) -> str:
    return (folder.resolve() / "mlartifacts").as_uri()


@dataclass(frozen=True)
class LocalStore:
    """An MLflow store in a SQLite file, with its artifacts in a folder beside it."""

    database: Path

    @property
    def uri(self) -> str:
        return _sqlite_uri(self.database)

    @property
    def artifact_root(self) -> str:
        return _artifacts_in(self.database.parent)

    def prepare(self) -> None:
        """Create the store if it is missing, and update its paths if it has been moved."""
        if not self.database.exists():
            self._create()
        self._follow_move()

    def _create(self) -> None:
        """Build the database aside, and then rename it into place.

        MLflow's own creation survives neither a race nor a kill.
        """
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        self.database.parent.mkdir(parents=True, exist_ok=True)
        staging = state_folder(self.database.parent)
        with FileLock(staging / "new-store.lock", timeout=_CREATION_TIMEOUT_SECONDS):
            if self.database.exists():
                return
            for leftover in staging.glob("new-store.db*"):
                leftover.unlink()
            partial = staging / "new-store.db"
            SqlAlchemyStore(_sqlite_uri(partial), self.artifact_root).engine.dispose()
            partial.replace(self.database)

    def _follow_move(self) -> None:
        """Point the stored artifact paths at the store's present folder.

        MLflow stores absolute paths, and has no call that changes them.
        """
        with closing(sqlite3.connect(self.database, timeout=5)) as connection, connection:
            names = {"tag": ARTIFACT_ROOT_TAG, "new": self.artifact_root}
            old_roots = connection.execute(
                "SELECT DISTINCT value FROM experiment_tags WHERE key = :tag AND value != :new",
                names,
            ).fetchall()
            for (old,) in old_roots:
                names["old"] = old
                for table, column in _COLUMNS_WITH_PATHS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
                        names,
                    )
                connection.execute(
                    "UPDATE experiment_tags SET value = :new WHERE key = :tag AND value = :old",
                    names,
                )


def _sqlite_uri(database: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(database)).render_as_string()
