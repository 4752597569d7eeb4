"""Processes behind one address, with one client.id, send records that are equal to the millisecond.

Those that write, read their answers and close keep every record. The controls end the first
connection with a reset, after which the very same twin is taken for a retry.
"""

import contextlib
import ctypes
import socket
import struct
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from rig import api
from rig.checker import count_records
from rig.process import run
from rig.producer import Workload
from rig.records import Record, fine_timestamp
from rig.relay import Fault
from rig.sender import Sender
from rig.wire import Api, Writer

WORKER = Path(__file__).parent / "clients/python/events.py"


@pytest.fixture
def sender(cluster):
    return Sender(cluster)


@pytest.fixture
def events():
    began = fine_timestamp()
    return [Record(b"event %d" % n, timestamp=began + 2 * n) for n in range(4)]


def write(sender, connection, *records):
    """One request for each."""
    for record in records:
        sender.send(connection, record)
        assert api.receive_produced(connection).error == 0


def reset_on_close(connection):
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def drop_all_packets(connection):
    """Gives the test's own socket a packet filter whose one instruction is "return 0"."""
    so_attach_filter, program = 26, ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    description = struct.pack("HP", 1, ctypes.addressof(program))
    connection.socket.setsockopt(socket.SOL_SOCKET, so_attach_filter, description)


def run_process(proxy, sender, *records, reset=False):
    with sender.connect(proxy.address) as connection:
        write(sender, connection, *records)
        if reset:
            reset_on_close(connection)
    # The next process must not connect within the same millisecond.
    time.sleep(0.02)


def test_two_workers_make_a_producer_for_each_event(cluster, proxy, measured):
    topic, count = cluster.create_topic(), 100
    command = [sys.executable, WORKER, str(proxy.address), topic]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    acknowledged = 0

    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        for number in range(count):
            event = f"event-{number} {fine_timestamp()}"
            for worker in workers:
                print(event, file=worker.stdin, flush=True)
            acknowledged += sum(worker.stdout.readline() == "ack\n" for worker in workers)

    measured(f"stored of {acknowledged}", stored := count_records(cluster, topic))
    assert stored == acknowledged == 2 * count


@pytest.mark.parametrize("client", ["librdkafka", "java", "sarama"])
def test_two_jobs_send_the_same_events(lab, cluster, proxy, measured, client):
    topic = cluster.create_topic(partitions=6)
    workload = Workload(count=50, rate=200, timestamp=fine_timestamp())

    for _ in range(2):
        assert not lab.producer(client, proxy.address, workload, topic=topic).finish().failed

    measured("stored of 100", stored := count_records(cluster, topic))
    assert stored == 100


@pytest.mark.parametrize(
    ("client", "copies"), [("java", 2), pytest.param("kafka-python", 1, id="control")]
)
def test_a_job_begins_with_the_last_event_of_an_idle_one(lab, cluster, proxy, client, copies):
    """Only its correlation IDs show that it is a new producer, and kafka-python's do not."""
    topic = cluster.create_topic()
    events = Workload(count=3, keys=0, timestamp=fine_timestamp())
    first = lab.producer(client, proxy.address, events, topic=topic, held=True)
    for _ in range(2):
        first.release(1)
        first.wait_for_reports()
    time.sleep(1.2)

    last_event = replace(events, count=1, payload=events.value(topic, 1).decode())
    assert not lab.producer(client, proxy.address, last_event, topic=topic).finish().failed

    assert count_records(cluster, topic) == 1 + copies


@pytest.mark.parametrize("kill", [False, True], ids=["reset", "kill"])
@pytest.mark.parametrize(
    ("software", "version", "copies"),
    [
        ("librdkafka", "2.0.2", 2),
        ("confluent-kafka-python", "2.8.0-rdkafka-2.8.0", 2),
        ("confluent-kafka-python", "2.16.2-rdkafka-2.16.2", 1),
        ("sarama", "1.38.1", 1),
    ],
)
def test_a_library_that_counts_on_begins_anew(
    proxy, sender, events, software, version, copies, kill
):
    def greet(connection):
        hello = Writer(flexible=True).string(software).string(version).tags()
        connection.call(Api.API_VERSIONS, 3, hello)

    with sender.connect(proxy.address) as first:
        greet(first)
        write(sender, first, events[0])
        reset_on_close(first)
        if kill:
            proxy.kill()
            proxy.start()
    with sender.connect(proxy.address) as second:
        greet(second)
        write(sender, second, events[0])

    assert sender.stored == copies


def test_an_older_librdkafka_counts_on_when_it_retries(lab, cluster):
    proxy = lab.proxy(relayed=True)
    topic = cluster.create_topic()
    proxy.relay.drop_answer(Fault.DROP_AND_RESET, topic)
    lines = "".join(f"line {number}\n" for number in range(20_000))

    run(
        ["kcat", "-P", "-E", "-b", str(proxy.address), "-t", topic, "-X", f"client.id={topic}"],
        stdin=lines,
    )

    assert proxy.relay.faults(Fault.DROP_AND_RESET, topic) == 1
    assert count_records(cluster, topic) == 20_000
    assert "by rule timestamp" in proxy.log


@pytest.mark.parametrize("earlier", [0, 2], ids=["its first record", "a later one"])
@pytest.mark.parametrize("reset", [False, True], ids=["close", "reset"])
def test_a_twin_comes_just_before_the_first_connection_ends(proxy, sender, events, earlier, reset):
    with sender.connect(proxy.address) as first:
        write(sender, first, *events[: earlier + 1])
        time.sleep(0.02)
        with sender.connect(proxy.address) as second:
            sender.send(second, events[earlier])
            # This takes the same way to their thread, so the proxy has the twin by then.
            with sender.connect(proxy.address) as third:
                third.call(Api.METADATA, 1, Writer().count(0))
            time.sleep(0.05)
            if reset:
                reset_on_close(first)
            first.close()
            assert api.receive_produced(second).offset == earlier + 1


@pytest.mark.parametrize(
    "repeated",
    [
        pytest.param([1, 2, 3], id="all"),
        pytest.param([2], id="one from the middle"),
        pytest.param([0, 3], id="the last, after one of its own"),
    ],
)
@pytest.mark.parametrize("reset", [False, True], ids=["close", "control"])
def test_a_process_repeats_its_predecessor(proxy, sender, events, repeated, reset):
    run_process(proxy, sender, *events[1:], reset=reset)
    run_process(proxy, sender, *(events[n] for n in repeated))

    assert sender.stored == (len({1, 2, 3, *repeated}) if reset else 3 + len(repeated))


@pytest.mark.parametrize(("is_fresh", "copies"), [(True, 2), (False, 1)], ids=["fresh", "control"])
def test_each_run_of_a_job_begins_with_a_record_of_its_own(proxy, sender, is_fresh, copies):
    """In the control that record is from before the close, like a retry that has overtaken."""
    event = Record(b"event", timestamp=fine_timestamp() - 5000)

    for number in range(2):
        timestamp = fine_timestamp() if is_fresh else event.timestamp + 100
        run_process(proxy, sender, Record(b"run %d" % number, timestamp=timestamp), event)

    assert sender.stored == 2 + copies


@pytest.mark.parametrize(("pause", "copies"), [(1.2, 2), (0, 1)], ids=["later", "control"])
def test_a_job_repeats_another_after_work_on_a_second_topic(
    cluster, proxy, sender, events, pause, copies
):
    run_process(proxy, sender, *events)
    other = Sender(cluster)

    with sender.connect(proxy.address) as connection:
        write(other, connection, Record(b"started", timestamp=events[-1].timestamp + 2))
        time.sleep(pause)
        write(sender, connection, events[-1])

    assert sender.stored == len(events) - 1 + copies


@pytest.mark.parametrize("reset", [False, True], ids=["closes", "resets"])
@pytest.mark.parametrize(("earlier", "copies"), [(4, 2), (0, 1)], ids=["pool", "control"])
def test_a_client_that_keeps_closing_is_a_pool(proxy, sender, events, reset, earlier, copies):
    """The last record of a connection, on the next one, is just what a retry looks like."""
    for number in range(earlier):
        run_process(proxy, sender, Record(b"process %d" % number), reset=reset)
    run_process(proxy, sender, *events, reset=reset)
    run_process(proxy, sender, events[-1])

    assert sender.stored == earlier + len(events) - 1 + copies


@pytest.mark.parametrize(("is_closed", "runs"), [(True, 2), (False, 1)], ids=["close", "control"])
def test_the_proxy_is_killed_between_two_runs_of_a_job(proxy, sender, events, is_closed, runs):
    with sender.connect(proxy.address) as connection:
        write(sender, connection, *events)
        if is_closed:
            connection.socket.shutdown(socket.SHUT_WR)
            assert connection.is_closed_by_peer()
        proxy.kill()
    proxy.start()
    run_process(proxy, sender, *events)

    assert sender.stored == runs * len(events)


def test_a_twin_waits_with_its_original_for_a_slow_broker(cluster, proxy, sender, events):
    """Their first process is silent then, but only because it waits for its answer."""
    with sender.connect(proxy.address) as first:
        write(sender, first, events[0])
        with cluster.relay.stall_requests(sender.topic, Api.PRODUCE):
            sender.send(first, events[1])
            cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
            time.sleep(1.2)
            second = sender.connect(proxy.address)
            sender.send(second, events[1])
        with second:
            assert [api.receive_produced(each).offset for each in (first, second)] == [1, 2]


@pytest.mark.parametrize(("is_deaf", "copies"), [(True, 1), (False, 2)], ids=["lost", "control"])
def test_tcp_shows_that_a_first_answer_was_lost(cluster, proxy, sender, events, is_deaf, copies):
    """With no balancer in front, an answer that never arrives is never acknowledged either."""
    with sender.unconfirmed(proxy.address, events[0]) as first:
        if is_deaf:
            drop_all_packets(first)
        silent = first.socket.dup()
    with silent:
        sender.wait_until_stored(1)
        time.sleep(1.2)
        assert sender.produce(proxy.address, events[0]).offset == copies - 1
