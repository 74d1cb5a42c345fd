import pytest

from qsweep.models.backend import Backend
from qsweep.pipeline.task.devices import numeric_settings


@pytest.fixture(autouse=True)
def arithmetic_as_in_training():
    """One thread, too: on a busy machine, several spend seconds waiting for each other."""
    with numeric_settings(threads=1):
        yield


@pytest.fixture(params=["kernels", "torch"])
def backend(request):
    return Backend(*[request.param == "kernels"] * 2)
