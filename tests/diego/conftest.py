"""Our cell against the real Diego. `make test-diego` runs this, and `make test` does not.

Each test has a control plane of its own, so tests run side by side. All logs are in its `tmp_path`.
"""

import os
from contextlib import AsyncExitStack

import pytest

pytest.register_assert_rewrite("tests.diego.harness")

from tests.diego.harness.cell import running_cell  # noqa: E402
from tests.diego.harness.certificates import Certificates  # noqa: E402
from tests.diego.harness.cloud_controller import DEFINITIONS, LIFECYCLE_PROGRAMS  # noqa: E402
from tests.diego.harness.control_plane import running_control_plane  # noqa: E402
from tests.diego.harness.postgres import find_postgres, running_postgres  # noqa: E402
from tests.diego.harness.programs import diego_program  # noqa: E402
from tests.diego.harness.scenario import Scenario  # noqa: E402
from tests.support.blobstore import Blobstore  # noqa: E402
from tests.support.engine import busybox_rootfs, engine_problem, provide_toolbox  # noqa: E402
from tests.support.reference import CAPTURES  # noqa: E402
from tests.support.stack import STACK_TAR  # noqa: E402

PROGRAMS = ("locket", "bbs", "auctioneer", "cfdot", "localdriver", *LIFECYCLE_PROGRAMS)


def pytest_configure():
    if problems := list(_missing()):
        raise pytest.UsageError("\n  ".join(["cannot test against the real Diego:", *problems]))
    provide_toolbox()


def _missing():
    if not os.environ.get("DIEGO_BIN"):
        yield f"set DIEGO_BIN to a directory that holds diego-release's {', '.join(PROGRAMS)}"
    elif absent := [name for name in PROGRAMS if not os.access(diego_program(name), os.X_OK)]:
        yield f"DIEGO_BIN ({os.environ['DIEGO_BIN']}) lacks {', '.join(absent)}"
    if problem := engine_problem():
        yield f"{problem} For a private engine: .ci/docker-engine make test-diego"
    if not find_postgres():
        yield "install the PostgreSQL server, or put its initdb on the PATH"
    if not CAPTURES.is_dir():
        yield f"the recordings of the stock cell are not in {CAPTURES}"
    if not DEFINITIONS.is_dir():
        yield f"Cloud Controller's definitions are not in {DEFINITIONS}"
    if not STACK_TAR:
        yield "set STACK_TAR to a tar that .ci/stack has built"


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def rootfs(tmp_path_factory):
    path = tmp_path_factory.mktemp("cflinuxfs4") / "rootfs.tar"
    path.write_bytes(busybox_rootfs())
    return path


@pytest.fixture
async def plane(request, tmp_path, postgres, certificates):
    """Convergence would repair what a cell gets wrong, so it runs only where a test asks."""
    async with running_control_plane(
        tmp_path,
        database=postgres.create_another(),
        certificates=certificates,
        converge_every="3s" if request.node.get_closest_marker("converging") else "1h",
    ) as plane:
        yield plane


@pytest.fixture
async def start_cell(plane, tmp_path, rootfs):
    async with AsyncExitStack() as stack:

        async def start(name="cell-1", *flags, **changes):
            cell = running_cell(name, plane, tmp_path, rootfs=rootfs, flags=flags, changes=changes)
            return await stack.enter_async_context(cell)

        yield start


@pytest.fixture
async def blobs():
    async with Blobstore() as blobs:
        yield blobs


@pytest.fixture
def scenario(request, blobs):
    """The recording that the test's `replays` marker names."""
    return Scenario(*request.node.get_closest_marker("replays").args, blobs)


@pytest.fixture
async def cell(scenario, start_cell):
    """Configured as the stock cell was for the scenario."""
    return await start_cell(**scenario.config_changes)
