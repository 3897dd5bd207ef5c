import contextlib
import os

import pytest

pytest.register_assert_rewrite("c_nodes", "clusters", "processes")

from clusters import RDMA, Cluster, Twins  # noqa: E402
from processes import IN_GUEST, Launcher  # noqa: E402

MARKERS = {
    "native": "runs only over grpc+shm",
    "rdma": "runs only over grpc+rdma",
    "guest": "runs only in the Soft-RoCE guest, whose counters and limits it relies on",
    "slow": "runs in the guest only with DTF_TENSORFLOW_FULL=1",
    "models": "downloads a checkpoint; --models runs these tests and no others",
}


def pytest_addoption(parser):
    parser.addoption("--protocol", choices=["grpc+shm", RDMA], default="grpc+shm")
    parser.addoption("--models", action="store_true")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_collection_modifyitems(config, items):
    over_rdma = config.getoption("protocol") == RDMA
    applies = {
        "native": not over_rdma,
        "rdma": over_rdma,
        "guest": over_rdma and IN_GUEST,
        "slow": not IN_GUEST or os.environ.get("DTF_TENSORFLOW_FULL") == "1",
    }
    left_out = [
        item
        for item in items
        if not all(applies.get(mark.name, True) for mark in item.iter_markers())
        or bool(item.get_closest_marker("models")) != config.getoption("models")
    ]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def protocol(request):
    return request.config.getoption("protocol")


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    with contextlib.closing(Launcher(tmp_path_factory.mktemp("logs"))) as running:
        yield running


@pytest.fixture(scope="session")
def new_cluster(launcher, protocol):
    return lambda **jobs: Cluster(launcher, protocol, **jobs)


@pytest.fixture(scope="session")
def new_twins(launcher, protocol):
    return lambda **jobs: Twins(launcher, protocol, **jobs)


@pytest.fixture(scope="session")
def workers(new_twins):
    """Three servers under each protocol, for all the tests that do them no harm."""
    with new_twins(worker=3) as twins:
        yield twins.serve()
