"""Fixtures and options of the end-to-end tests."""

import contextlib
import functools
import os
import shutil
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import pytest

from rig.artifacts import REFERENCE_KAFKA
from rig.cluster import VERSIONS, Cluster
from rig.issued import IssuedCluster, IssuedLab
from rig.kdc import Kdc
from rig.lab import Lab
from rig.oauth import OAuthServer
from rig.pki import Pki
from rig.process import renice_with_children
from rig.proxy import BINARY, Proxy
from rig.secured import SecuredCluster, SecuredLab
from rig.site import Site

MEASURED = "measured"
# These files have dozens of clients with timeouts of a few seconds, and a client that is starved of
# CPU suffers another failure than the one under test. One worker runs them, at a higher priority.
TIMED = ["test_guarantees", "test_fleet_guarantees", "test_old_faults", "test_secured_clients"]
# Those leave too little CPU for a broker to restart in time. So meanwhile the next two workers
# share the mutants, which have no deadlines.
MUTANTS, MUTANT_WORKERS = "test_simulator", 2
UNTIMED_NICENESS = 5
# Otherwise workers take whole files, and none of these should be the last to begin.
SLOWEST = [
    *TIMED,
    MUTANTS,
    "test_single",
    "test_fleet_takeover",
    "test_old_clients",
    "test_copiers",
    "test_back_pressure",
]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--long", action="store_true", help="also run the slow tests")
    parser.addoption("--save-seeds", action="store_true", help="update mutants/seeds.json")
    parser.addoption("--kafka", choices=VERSIONS, default=VERSIONS[0], help="the brokers' version")
    parser.addoption(
        "--routing",
        choices=["ports", "single"],
        default="ports",
        help="for tests that choose none; some of those need a port for each broker",
    )


def pytest_report_header(config: pytest.Config) -> str:
    return f"{BINARY} on Kafka {config.getoption('kafka')}"


def group_of(file: str, position: int) -> str:
    if file == MUTANTS:
        return f"simulator-{position % MUTANT_WORKERS}"
    return "timed" if file in TIMED else file.removeprefix("test_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    ranks = {name: rank for rank, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))
    for position, item in enumerate(items):
        item.add_marker(pytest.mark.xdist_group(group_of(item.path.stem, position)))
    if not config.getoption("long"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.path.stem not in TIMED and os.nice(0) < UNTIMED_NICENESS:
        renice_with_children(UNTIMED_NICENESS)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Function,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    site = item.funcargs.get("site")
    lab = site.lab if isinstance(site, Site) else item.funcargs.get("lab")
    lab = item.funcargs.get("secured", item.funcargs.get("issued", lab))
    if report.failed and isinstance(lab, Lab):
        for proxy in (proxy for proxy in lab.proxies if proxy.log_path.exists()):
            report.sections.append((str(proxy.log_path), proxy.log[-8000:]))
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """The figures come with the reports, since the tests may have run in other processes."""
    lines = []
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        figures = [str(figure) for name, figure in report.user_properties if name == MEASURED]
        lines += [report.nodeid.partition("::")[2], *figures] if figures else []
    if lines:
        terminalreporter.section(MEASURED)
        terminalreporter.write_line("\n".join(lines))


@pytest.fixture
def measured(record_property: Callable[[str, object], None]) -> Callable[[str, object], None]:
    """Adds a labelled figure to the summary at the end of the run."""
    return lambda label, figure: record_property(MEASURED, f"  {label:<32} {figure}")


@contextlib.contextmanager
def running(cluster: Cluster, folder: Path) -> Iterator[Cluster]:
    with cluster:
        yield cluster
    # pytest keeps the folders of past runs. The brokers' logs are worth that; their data is not.
    for data in folder.glob("*/data"):
        shutil.rmtree(data)


@pytest.fixture(scope="session")
def worker_cluster(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Cluster]:
    folder = tmp_path_factory.mktemp("kafka")
    with running(Cluster(folder, version=pytestconfig.getoption("kafka")), folder) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def shared_cluster(worker_cluster: Cluster) -> Iterator[Cluster]:
    yield worker_cluster
    worker_cluster.delete_all_topics()


@pytest.fixture(scope="session")
def older_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[[str], Cluster]]:
    """Gives one broker of a release, which starts on first use and lasts as long as the worker."""

    @functools.cache
    def start(version: str) -> Cluster:
        folder = tmp_path_factory.mktemp(f"kafka-{version}-")
        return started.enter_context(running(Cluster(folder, version=version, size=1), folder))

    with contextlib.ExitStack() as started:
        yield start


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Cluster:
    """The worker's three brokers, whole again whatever the previous test did to them."""
    shared_cluster.relay.heal()
    shared_cluster.start()
    return shared_cluster


@pytest.fixture
def routing(pytestconfig: pytest.Config) -> str:
    return str(pytestconfig.getoption("routing"))


@pytest.fixture
def lab(cluster: Cluster, tmp_path: Path, routing: str) -> Iterator[Lab]:
    with Lab(cluster, tmp_path, routing) as lab:
        yield lab


@pytest.fixture
def proxy(lab: Lab) -> Proxy:
    """A running proxy with the default settings."""
    return lab.proxy()


@pytest.fixture
def older_lab(
    older_cluster: Callable[[str], Cluster], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[[str], Lab]]:
    with contextlib.ExitStack() as labs:
        yield lambda version: labs.enter_context(
            Lab(older_cluster(version), tmp_path_factory.mktemp("lab"))
        )


@pytest.fixture
def reference(older_lab: Callable[[str], Lab]) -> Site:
    """Kafka 3.9, the last release to speak the old protocol, with no proxy."""
    return Site(older_lab(REFERENCE_KAFKA), proxied=False)


@pytest.fixture
def site(request: pytest.FixtureRequest, older_lab: Callable[[str], Lab]) -> Site:
    """A proxy before the run's brokers, or what a parameter such as "direct-3.9.2" asks for."""
    route, _, version = getattr(request, "param", "proxied").partition("-")
    lab = older_lab(version) if version else request.getfixturevalue("lab")
    return Site(lab, proxied=route == "proxied")


@pytest.fixture(scope="session")
def pki(tmp_path_factory: pytest.TempPathFactory) -> Pki:
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="session")
def secured_cluster(pki: Pki, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    folder = tmp_path_factory.mktemp("kafka-secured")
    with running(SecuredCluster(folder, pki), folder) as cluster:
        yield cluster


@pytest.fixture
def secured(secured_cluster: SecuredCluster, tmp_path: Path) -> Iterator[Lab]:
    """A lab whose one broker has SASL_SSL and ACLs."""
    secured_cluster.relay.heal()
    with SecuredLab(secured_cluster, tmp_path) as lab:
        yield lab


@pytest.fixture(scope="module")
def issued_cluster(pki: Pki, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    folder = tmp_path_factory.mktemp("kafka-issued")
    with (
        pytest.MonkeyPatch.context() as environment,
        OAuthServer(folder, pki) as oauth,
        Kdc(folder, "gate", "alice", "bob") as kdc,
        running(IssuedCluster(folder, pki, oauth, kdc), folder) as cluster,
    ):
        environment.setenv("KRB5_CONFIG", str(kdc.config))
        environment.setenv("no_proxy", "*")
        yield cluster


@pytest.fixture
def issued(
    request: pytest.FixtureRequest, issued_cluster: IssuedCluster, tmp_path: Path
) -> Iterator[Lab]:
    """A lab whose proxies log in with OAUTHBEARER, or the mechanism that a parameter names."""
    issued_cluster.relay.heal()
    with IssuedLab(issued_cluster, tmp_path, getattr(request, "param", "OAUTHBEARER")) as lab:
        yield lab
