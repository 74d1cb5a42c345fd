"""Sending the files whose runs MLflow already has. One that fails holds up no other."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient

from qsweep.pipeline.tracking.backend_store import CODE_FOLDER, client_uri
from qsweep.pipeline.tracking.delivery import Report
from qsweep.pipeline.tracking.logged_model import upload_model
from qsweep.pipeline.tracking.outbox import Journal, Outbox, Upload
from qsweep.pipeline.tracking.refusals import RefusedEvents, is_refusal


class Uploader:
    """Uploads the files that wait in the current store's outbox.

    Args:
        root: The project's folder.
        note_progress: Called before each upload with its size in bytes, and after it with 0.
    """

    def __init__(self, root: Path, report: Report, note_progress: Callable[[int], None]) -> None:
        self._client = MlflowClient(client_uri(root))
        self._outbox = Outbox.of_current_store(root)
        self._report = report
        self._note_progress = note_progress
        self._refused = RefusedEvents(self._outbox, report)

    def upload_all(self) -> None:
        """Try each waiting file once, oldest first, and then raise the last failure."""
        failure: Exception | None = None
        failed: set[tuple[str, str]] = set()
        with self._outbox.upload_lock:
            for journal in self._outbox.journals():
                for upload in journal.uploads():
                    if _must_wait(upload, failed):
                        continue
                    try:
                        self._upload(journal, upload)
                    except Exception as error:
                        failure = error
                        failed.add((upload.run_id, upload.destination))
        if failure:
            raise failure

    def close(self) -> None:
        """Close the journal of refused events."""
        self._refused.close()

    def _upload(self, journal: Journal, upload: Upload) -> None:
        content = upload.event.content
        file = journal.folder / content["file"]
        with suppress(FileNotFoundError):
            self._note_progress(file.stat().st_size)
        try:
            if file.exists():
                if upload.model_id:
                    upload_model(self._client, upload.run_id, upload.model_id, file)
                else:
                    self._client.log_artifact(upload.run_id, str(file), content["folder"] or None)
                self._report.files += 1
        except Exception as error:
            if not is_refusal(error):
                raise
            self._refused.add(journal, upload.event, error)
        finally:
            self._note_progress(0)
        journal.finish_upload(upload)


def _must_wait(upload: Upload, failed: set[tuple[str, str]]) -> bool:
    """Whether an upload depends on one that has failed.

    A file must follow its earlier version, and a model the code that it is packed with.
    """
    earlier = {destination for run_id, destination in failed if run_id == upload.run_id}
    lacks_code = any(destination.startswith(f"{CODE_FOLDER}/") for destination in earlier)
    return upload.destination in earlier or (bool(upload.model_id) and lacks_code)
