import pytest

from qsweep.pipeline.tracking.outbox import Journal, JournalWriter, Outbox


def steps_in(journal):
    return [event.content[0] for events in journal.batches() for event in events]


def test_a_long_journal_is_read_in_pieces_and_removed_as_it_goes(tmp_path):
    writer = JournalWriter(Outbox.of_current_store(tmp_path))
    journal = Journal(writer.folder)
    for step in range(3000):
        writer.append("a", "metrics", [step, {"x" * 1000: 1}])
    assert len(list(writer.folder.glob("*.jsonl"))) > 2
    assert steps_in(journal) == list(range(3000))
    assert len(list(writer.folder.glob("*.jsonl"))) == 1
    writer.append("a", "metrics", [3000, {}])
    assert steps_in(journal) == [3000]


def test_a_torn_last_line_is_left_out(tmp_path):
    writer = JournalWriter(Outbox.of_current_store(tmp_path))
    writer.append("a", "metrics", [1, {}])
    writer.append("a", "metrics", [2, {}])
    writer.close()
    (segment,) = writer.folder.glob("*.jsonl")
    segment.write_bytes(segment.read_bytes()[:-5])
    assert steps_in(Journal(writer.folder)) == [1]


def test_an_artifact_cannot_leave_its_run(tmp_path):
    writer = JournalWriter(Outbox.of_current_store(tmp_path))
    with pytest.raises(OSError, match="relative path"):
        writer.append_file("a", "artifact", b"", "../outside.txt")


def test_only_ended_journals_are_redirected(tmp_path, monkeypatch):
    local = Outbox.of_current_store(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mistyped.db")
    ended, living = (JournalWriter(Outbox.of_current_store(tmp_path)) for _ in range(2))
    ended.append("a", "metrics", [1, {}])
    ended.close()
    (other,) = local.of_other_stores()
    local.take_over(other)
    assert [steps_in(journal) for journal in local.journals()] == [[1]]
    assert [journal.folder for journal in other.journals()] == [living.folder]
