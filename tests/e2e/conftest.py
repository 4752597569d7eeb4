"""Fixtures and options of the end-to-end tests."""

import shutil
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import pytest

from rig.cluster import VERSIONS, Cluster
from rig.lab import Lab
from rig.proxy import BINARY, Proxy

MEASUREMENTS = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--long", action="store_true", help="also run the slow tests")
    parser.addoption("--kafka", choices=VERSIONS, default=VERSIONS[0], help="the brokers' version")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[MEASUREMENTS] = []


def pytest_report_header(config: pytest.Config) -> str:
    return f"{BINARY} on Kafka {config.getoption('kafka')}"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("long"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Function,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    lab = item.funcargs.get("lab")
    if report.failed and isinstance(lab, Lab):
        for proxy in (proxy for proxy in lab.proxies if proxy.log_path.exists()):
            report.sections.append((str(proxy.log_path), proxy.log[-8000:]))
    return report


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if measurements := config.stash[MEASUREMENTS]:
        terminalreporter.section("measured")
        terminalreporter.write_line("\n".join(measurements))


@pytest.fixture
def measured(request: pytest.FixtureRequest) -> Callable[[str, object], None]:
    """Adds a labelled figure to the summary at the end of the run."""
    lines = request.config.stash[MEASUREMENTS]
    lines.append(request.node.name)
    return lambda label, figure: lines.append(f"  {label:<32} {figure}")


@pytest.fixture(scope="session")
def shared_cluster(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Cluster]:
    folder = tmp_path_factory.mktemp("kafka")
    with Cluster(folder, version=pytestconfig.getoption("kafka")) as cluster:
        yield cluster
    # pytest keeps the folders of past runs. The brokers' logs are worth that; their data is not.
    for data in folder.glob("*/data"):
        shutil.rmtree(data)


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Cluster:
    """The run's three brokers, whole again whatever the previous test did to them."""
    shared_cluster.relay.heal()
    shared_cluster.start()
    return shared_cluster


@pytest.fixture
def lab(cluster: Cluster, tmp_path: Path) -> Iterator[Lab]:
    with Lab(cluster, tmp_path) as lab:
        yield lab


@pytest.fixture
def proxy(lab: Lab) -> Proxy:
    """A running proxy with the default settings."""
    return lab.proxy()
