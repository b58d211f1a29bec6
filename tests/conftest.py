import os
import re
import shutil
import sys

import pytest
from hypothesis import HealthCheck, settings

from fastls._backends import get_unavailable_reason

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--skip-unavailable",
        action="store_true",
        help="skip tests whose third-party packages, pretrained weights or FASTLS_DATA files are missing",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: uses the cuda backend; applied to every test with the cuda fixture")


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "cuda" in getattr(item, "fixturenames", ()) or parameters.get("backend") == "cuda":
        item.add_marker("gpu")


def _skip_if_unavailable(node, report):
    """Turn a failure into a skip, under --skip-unavailable, if a missing package or file caused it."""
    if report.failed and node.config.getoption("--skip-unavailable"):
        data_directory = re.escape(os.path.realpath(os.environ.get("FASTLS_DATA", "FASTLS_DATA")))
        causes = [
            r"No module named '(?!fastls|tests|benchmarks|cupy)[\w.]+'",
            rf"No such file.*{data_directory}.*",
            r"[\w.-]+/[\w.-]+ is not cached and could not be downloaded|/\S+ is missing: run `hf download",
        ]
        if cause := re.search("|".join(causes), str(report.longrepr)):
            report.outcome, report.longrepr = "skipped", (str(node.path), 0, cause[0])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skip_if_unavailable(collector, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skip_if_unavailable(item, (yield))


@pytest.fixture
def cuda():
    """Enable the cuda backend: on the GPU if there is one, and otherwise in the emulator."""
    if get_unavailable_reason("cuda") is None:
        yield
        return
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("without a GPU, the CUDA kernels need Linux and g++")
    from tests.emulator import emulated_gpu

    with emulated_gpu():
        yield


@pytest.fixture
def emulator(cuda):
    """Return `tests.emulator` for a test that inspects the emulator itself; skip the test on a real GPU."""
    if not hasattr(sys.modules["cupy"].ndarray, "from_memory"):
        pytest.skip("inspects the emulator")
    return sys.modules["tests.emulator"]


@pytest.fixture
def real_gpu(cuda):
    """Skip the test in the emulator."""
    if hasattr(sys.modules["cupy"].ndarray, "from_memory"):
        pytest.skip("needs a GPU")


@pytest.fixture(params=["numpy", "numba", "cuda"])
def backend(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param
