import pytest

from qsweep.pipeline.training.assembly import arithmetic


@pytest.fixture(autouse=True)
def arithmetic_as_in_training():
    """One thread, too: on a busy machine, several spend seconds waiting for each other."""
    with arithmetic(threads=1):
        yield
