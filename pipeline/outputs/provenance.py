"""What made a folder of scores or videos, and whether that is still what the train folder holds."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from qsweep.errors import UserError
from qsweep.files import digest, write_json
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.train_folder import read_training

FILE_NAME = "provenance.json"


class Provenance(BaseModel):
    """The policies and the conditions that made a folder of scores or videos."""

    format_version: int = VERSIONS["provenance"]
    params_digest: str
    """The digest of the params that trained the policies."""
    policies: dict[int, str]
    """Each seed's policy digest."""
    conditions: dict[str, Any]
    """The environment, its opponents, code and packages, and the step cap, by dotted key."""
    reads: dict[str, str] = {}
    """The files, variables and modules that were read meanwhile, with their digests."""
    condition_reads: dict[str, str] = {}
    """The reads of the conditions whose folders lie in this one."""
    returns: dict[int, float] = {}
    """Each seed's score, which ties this record to the table beside it."""

    @property
    def all_reads(self) -> dict[str, str]:
        return dict(sorted((self.reads | self.condition_reads).items()))

    def write(self, folder: Path) -> None:
        """Write the record into the folder that it describes."""
        write_json(folder / FILE_NAME, self.model_dump(mode="json"))

    def is_of(self, outputs: Outputs) -> bool:
        """Whether the train folder still holds the params and the policies that this names."""
        record = read_training(outputs)
        digests = policy_digests(outputs)
        return (
            self.params_digest == record.params_digest and self.policies.items() <= digests.items()
        )

    def has_returns(self, returns: Mapping[str, float]) -> bool:
        """Whether these returns, by seed, are the recorded ones.

        They need only be close, since a spreadsheet may have saved the table with fewer digits.
        """
        recorded = {str(seed): score for seed, score in self.returns.items()}
        return recorded.keys() == returns.keys() and all(
            math.isclose(recorded[seed], returns[seed], rel_tol=1e-6, abs_tol=1e-8)
            for seed in recorded
        )


def policy_digests(outputs: Outputs) -> dict[int, str]:
    """The digest of each seed's policy file as it is now.

    Training's record stands in for a file that was deleted.
    """
    digests = {}
    for seed, recorded in read_training(outputs).policies.items():
        path = outputs.policy(seed)
        digests[seed] = digest(path.read_bytes()) if path.is_file() else recorded
    return digests


def replaced_policies(outputs: Outputs) -> list[int]:
    """The seeds whose policy files are not those that training wrote."""
    recorded = read_training(outputs).policies
    return [seed for seed, current in policy_digests(outputs).items() if current != recorded[seed]]


def read_provenance(folder: Path) -> Provenance | None:
    """The provenance of a folder of scores or videos, or None if it has none."""
    path = folder / FILE_NAME
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        check_version("provenance", stored["format_version"], path)
        return Provenance.model_validate(stored)
    except UserError:
        raise
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is damaged. Delete {folder}, and write it again.") from None
