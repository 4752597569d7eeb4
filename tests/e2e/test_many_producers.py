"""The trouble or size of some producers stays their own."""

import contextlib
import os
from pathlib import Path

import pytest

from rig import api
from rig.admin import Admin, watched
from rig.api import Error
from rig.checker import count_records
from rig.cluster import Cluster
from rig.lab import Lab
from rig.records import Batch, Record
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api, Connection

# Longer than the rig waits, so nothing here is freed by a timeout.
ENDLESS = {"answer.timeout": "1h", "delivery.timeout": "2h", "request.timeout": "1h"}


@pytest.fixture(scope="module")
def cluster(pytestconfig, tmp_path_factory):
    """Its many partitions would slow down the shared cluster."""
    folder = tmp_path_factory.mktemp("kafka-wide")
    with Cluster(folder, size=1, version=pytestconfig.getoption("kafka")) as cluster:
        yield cluster


@pytest.fixture
def lab(cluster, tmp_path):
    with Lab(cluster, tmp_path) as lab:
        yield lab


def start(lab, settings, **options):
    proxy = lab.proxy(watched({"proxy": ENDLESS | settings}), **options)
    return proxy, Admin(proxy)


def batch_of(size, number=0):
    return Batch([Record(b"%*d" % (size, number))]).encode()


def share_of(admin, pool):
    metrics = admin.metrics()
    return metrics("memory_used_bytes", pool=pool) / metrics("memory_limit_bytes", pool=pool)


def assert_served(proxy, topic, size):
    assert api.metadata(proxy.address, topic).topics[topic]
    with Connection(proxy.address, "healthy") as connection:
        for number in range(5):
            assert api.produce(connection, topic, batch_of(size, number)).error == 0


@contextlib.contextmanager
def stalling(relay, client_ids):
    """Stalls those clients' writes at the broker, and loses them afterwards."""
    with contextlib.ExitStack() as stalls:
        for client_id in client_ids:
            stalls.enter_context(relay.stall_requests(client_id, Api.PRODUCE))
        yield
        relay.cut()


@pytest.mark.parametrize(
    ("producers", "tries", "size"), [(24, 6, 100_000), (150, 1, 100_000)], ids=["retries", "many"]
)
def test_producers_that_retry_into_a_stuck_topic_leave_memory_for_others(
    lab, cluster, measured, producers, tries, size
):
    """They send almost twice what the pool holds. Each try has a connection of its own."""
    proxy, admin = start(lab, {"memory.limit": "16MiB"})
    stuck, healthy = cluster.create_topic(), cluster.create_topic()
    client_ids = [f"{stuck}-{number}" for number in range(producers)]

    with stalling(cluster.relay, client_ids):
        for _ in range(tries):
            with contextlib.ExitStack() as connections:
                for number, client_id in enumerate(client_ids):
                    connection = connections.enter_context(Connection(proxy.address, client_id))
                    api.send_produce(connection, stuck, batch_of(size, number))
                assert_served(proxy, healthy, 500_000)
        wait_for("them to be gone", lambda: admin.metrics()("connections") == 0)
        assert_served(proxy, healthy, 500_000)

        measured("of the pool for requests", f"{share_of(admin, 'requests'):.2f}")
        assert cluster.relay.faults(Fault.STALL_REQUESTS, client_ids[0]) > 0
        assert "open writes fill the proxy's memory" in proxy.log or "abandoned" in proxy.log

    for number, client_id in enumerate(client_ids):
        with Connection(proxy.address, client_id) as connection:
            retry = batch_of(size, number)
            wait_for("a retry", lambda c=connection, b=retry: not api.produce(c, stuck, b).error)
    assert {int(value) for value in lab.log(stuck).values} == set(range(producers))


def test_stuck_batches_leave_room_in_the_journal_for_others(lab, cluster):
    proxy, admin = start(lab, {"journal.size": "1MiB"})
    stuck, healthy = cluster.create_topic(), cluster.create_topic()
    client_ids = [f"{stuck}-{number}" for number in range(12)]

    def room():
        metrics = admin.metrics()
        return metrics("journal_capacity_bytes") - metrics("journal_used_bytes")

    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection(proxy.address, each)) for each in client_ids]
        with stalling(cluster.relay, client_ids):
            for number, connection in enumerate(connections):
                api.send_produce(connection, stuck, batch_of(60_000, number))
            wait_for("the journal to fill", lambda: room() < 60_000 or admin.degraded())
            assert_served(proxy, healthy, 100_000)
        assert {api.receive_produced(each).error for each in connections} == {Error.NONE}

    assert sorted(map(int, lab.log(stuck).values)) == list(range(12))
    assert admin.degraded() == {"batch_too_large"}


@pytest.mark.parametrize(
    ("producers", "partitions", "limit"),
    [(300, 20, "8MiB"), pytest.param(800, 200, "256MiB", marks=pytest.mark.long)],
)
def test_idle_producers_keep_no_newcomer_out(lab, cluster, measured, producers, partitions, limit):
    proxy, admin = start(lab, {"memory.limit": limit, "threads": 1}, brokers=cluster.direct)
    topic = cluster.create_topic(partitions=partitions)

    def write(connection, number):
        api.send_produce_to_all(
            connection, topic, dict.fromkeys(range(partitions), batch_of(1, number))
        )
        assert set(api.receive_errors(connection)) == {Error.NONE}

    with contextlib.ExitStack() as stack:
        connections = []
        for number in range(producers):
            connections.append(stack.enter_context(Connection(proxy.address, f"idle-{number}")))
            write(connections[-1], number)
        # Their queues are gone by now. A sequence that was used again would be dropped unseen.
        for connection in connections[:20]:
            write(connection, producers)
        share = share_of(admin, "tables")

    measured("of the pool for tables", f"{share:.2f}")
    assert share < 1.25
    assert count_records(cluster, topic) == (producers + 20) * partitions


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("partitions", [60, pytest.param(2000, marks=pytest.mark.long)])
def test_a_restamped_retry_checks_its_partitions_together(lab, cluster, measured, partitions):
    proxy, _ = start(lab, {})
    topic = cluster.create_topic(partitions=partitions)

    def send(connection, timestamp):
        batch = Batch([Record(b"value", b"key", timestamp=timestamp)]).encode()
        api.send_produce_to_all(connection, topic, dict.fromkeys(range(partitions), batch))

    with cluster.relay.stall_answers(topic, Api.PRODUCE):
        with Connection(proxy.address, topic) as first:
            send(first, Record(b"").timestamp - 1)
            cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, topic)
        wait_for("the close", lambda: Admin(proxy).metrics()("connections") == 0)
    wait_for("the write", lambda: Admin(proxy).metrics()("journal_used_bytes") == 0)
    requests, cpu = cluster.relay.requests(Api.LIST_OFFSETS), cpu_seconds(proxy.pid)
    with Connection(proxy.address, topic) as second:
        send(second, Record(b"").timestamp)
        assert set(api.receive_errors(second)) == {Error.NONE}

    requests = cluster.relay.requests(Api.LIST_OFFSETS) - requests
    measured("the retry", f"{requests} requests, {cpu_seconds(proxy.pid) - cpu:.2f} s of CPU")
    assert count_records(cluster, topic) == partitions
    assert 0 < requests <= partitions / 10
