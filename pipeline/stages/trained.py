"""Reading what `train` wrote, for the stages after it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qsweep.errors import UserError
from qsweep.models.networks.q_network import QNetwork
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.stages.outputs import Folder
from qsweep.pipeline.stages.recording import open_runs, run_name
from qsweep.pipeline.stages.run_link import RunLink
from qsweep.pipeline.stages.train import FORMAT_VERSION, policy_path
from qsweep.pipeline.tracking.tracker import Run, Tracker
from qsweep.pipeline.training.policy import load_network
from qsweep.pipeline.training.setting import Setting, make_setting


@dataclass(frozen=True)
class Trained:
    folder: Path
    params: dict[str, Any]
    setting: Setting
    """The environment and evaluation that are asked for now, with the agent that was trained."""
    seeds: list[int]
    diverged: list[int]

    @property
    def finished(self) -> list[int]:
        return [seed for seed in self.seeds if seed not in self.diverged]

    def networks(self, seed: int) -> dict[str, QNetwork]:
        path = policy_path(self.folder, seed)
        return {team: load_network(path, self.setting, team) for team in self.setting.learned}

    def reopen_runs(self, tracker: Tracker, link: RunLink) -> tuple[Run, dict[int, Run]]:
        name = run_name(self.setting.config)
        return open_runs(tracker, link.key, name, self.params, self.finished)


def read_trained(config: Config, out: Folder) -> Trained:
    folder = Path(out) / "train"
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        if summary["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} has a newer format version than this qsweep reads.")
        params = json.loads((folder / "params.json").read_bytes())
        statuses = {entry["seed"]: entry["status"] for entry in summary["seeds"]}
        trained = {section: params[section] for section in ("model", "agent", "train")}
        trained_on, torso = params["env"]["id"], params["model"]["torso"]
    except FileNotFoundError:
        raise UserError(f"{folder} holds no finished training. Run `qsweep train` first.") from None
    except UserError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"summary.json or params.json in {folder} is damaged: {error!r}") from None
    if trained_on != config.env.id:
        raise UserError(
            f"The policies in {folder} are for {trained_on}, not for {config.env.id}. "
            "Give the params or preset that trained them."
        )
    if ":" in torso and torso != config.model.torso:
        # Outputs may have been pulled from anyone, so only the params choose what is imported.
        raise UserError(
            f"The policies in {folder} need model.torso: {torso}. Set it if you trust it."
        )
    values = trained | {"env.num_envs": params["env"]["num_envs"]}
    diverged = [seed for seed, status in statuses.items() if status != "finished"]
    if len(diverged) == len(statuses):
        raise UserError(f"{folder} holds no policy: every seed diverged.")
    return Trained(
        folder, params, make_setting(with_values(config, values)), list(statuses), diverged
    )
