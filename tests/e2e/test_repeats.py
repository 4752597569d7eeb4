"""Records that an app repeats on purpose are all written. The controls use `content`, which shows
that they really are equal. test_guarantees.py sends a constant payload through the faults."""

import socket

import pytest

from rig import api
from rig.checker import count_records
from rig.clients import CLIENTS
from rig.process import run
from rig.producer import Workload
from rig.proxy import LISTENER
from rig.records import Record, fine_timestamp, now_ms
from rig.sender import Sender

HOUR_MS = 3_600_000


@pytest.fixture
def proxy(lab):
    return lab.proxy({"topic content-*": {"retry.match": "content"}})


@pytest.fixture
def stored_after(cluster, measured):
    """Runs `send` on a topic with the defaults and on a control, and counts both logs."""

    def count(send):
        stored = {}
        for route in ("default", "content"):
            topic = cluster.create_topic(route)
            send(topic)
            stored[route] = count_records(cluster, topic)
        measured("stored", stored)
        return stored["default"], stored["content"]

    return count


def kcat(proxy, topic, *arguments, stdin=""):
    run(["kcat", "-P", "-b", str(proxy.address), "-t", topic, *arguments], stdin=stdin)


@pytest.mark.parametrize("count", [20_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_one_payload_again_and_again(lab, cluster, proxy, measured, count):
    workload = Workload(count=count, payload="heartbeat", keys=0)
    producers = [lab.producer(client, proxy.address, workload) for client in CLIENTS]
    control_topic = cluster.create_topic("content")
    control = lab.producer("librdkafka", proxy.address, workload, topic=control_topic)

    for producer in [*producers, control]:
        assert not producer.finish().failed
        measured(producer.topic, f"{count_records(cluster, producer.topic):,} stored")

    assert {count_records(cluster, producer.topic) for producer in producers} == {workload.count}
    assert count_records(cluster, control_topic) < workload.count


def test_the_same_file_twice(proxy, stored_after, tmp_path):
    lines = 10_000
    path = tmp_path / "lines.txt"
    path.write_text("".join(f"line {number}\n" for number in range(lines)))

    def send_twice(topic):
        for _ in range(2):
            kcat(proxy, topic, "-l", path)

    assert stored_after(send_twice) == (2 * lines, lines)


def test_200_short_lived_processes_send_the_same_line(proxy, stored_after):
    def send_from_each(topic):
        for _ in range(200):
            kcat(proxy, topic, stdin="backup finished\n")

    assert stored_after(send_from_each) == (200, 1)


@pytest.mark.parametrize(
    ("fix_timestamp", "payload"),
    [
        pytest.param(lambda: fine_timestamp() - HOUR_MS, "", id="an hour old"),
        pytest.param(lambda: now_ms() // 1000 * 1000, "", id="a whole second"),
        pytest.param(fine_timestamp, "heartbeat", id="recent, on one payload"),
    ],
)
def test_a_job_with_a_fixed_timestamp_runs_twice(lab, proxy, stored_after, fix_timestamp, payload):
    workload = Workload(count=1000, timestamp=fix_timestamp(), payload=payload)

    def run_twice(topic):
        for _ in range(2):
            assert not lab.producer("sarama", proxy.address, workload, topic=topic).finish().failed

    by_default, with_content = stored_after(run_twice)

    assert by_default == 2 * workload.count
    assert with_content <= workload.count


def test_repeats_without_acks_are_all_written(cluster, proxy):
    sender = Sender(cluster)
    record = Record(b"fire and forget", timestamp=fine_timestamp())

    for sent in range(1, 11):
        with sender.connect(proxy.address) as connection:
            sender.send(connection, record, acks=0)
        sender.wait_until_stored(sent)

    assert sender.stored == 10
    assert "absorbed" not in proxy.log


@pytest.mark.parametrize(("match", "copies"), [(None, 1), ("unacknowledged", 2)])
def test_the_one_repeat_that_the_default_drops_and_its_off_switch(lab, cluster, match, copies):
    """A twin of a connection's last record, right after its close, cannot be told from a retry."""
    proxy = lab.proxy({LISTENER: {"retry.match": match}})
    sender = Sender(cluster)
    twin = Record(b"twin", timestamp=fine_timestamp())

    with sender.connect(proxy.address) as connection:
        for record in (Record(b"first"), twin):
            sender.send(connection, record)
            api.receive_produced(connection)
        connection.socket.shutdown(socket.SHUT_WR)
        assert connection.is_closed_by_peer()

    assert sender.produce(proxy.address, twin).offset == copies


def test_the_repeat_of_a_client_that_left_before_its_answer_counts_as_a_retry(lab, cluster):
    proxy = lab.proxy({LISTENER: {"retry.match": "unacknowledged"}})
    sender = Sender(cluster)

    with sender.unconfirmed(proxy.address, Record(b"ping")) as connection:
        connection.socket.shutdown(socket.SHUT_WR)
        assert connection.is_closed_by_peer()
    offsets = [sender.produce(proxy.address, Record(b"ping")).offset for _ in range(2)]

    assert offsets == [0, 1]
