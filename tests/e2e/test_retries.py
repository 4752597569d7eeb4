"""Single histories of a client's retries, the settings that judge them, and what is logged."""

import re
import signal
import time

import pytest

from rig import api
from rig.api import Error
from rig.clients import CLIENTS
from rig.producer import Workload
from rig.proxy import LISTENER
from rig.records import Record, fine_timestamp
from rig.relay import Fault
from rig.sender import Sender
from rig.wait import wait_for
from rig.wire import Api, Writer

LINES_PER_SECOND = 20


def lose_the_answer(proxy, sender, *records):
    proxy.relay.drop_answer(Fault.DROP_AND_RESET, sender.topic)
    with pytest.raises(ConnectionError):
        sender.produce(proxy.address, *records)


@pytest.mark.parametrize(("dedup", "expected"), [("on", b"abcd"), ("observe", b"aababcabcd")])
def test_retries_stack_three_deep_in_a_long_outage(lab, cluster, dedup, expected):
    proxy = lab.proxy({"proxy": {"answer.timeout": "1s"}, LISTENER: {"dedup": dedup}})
    sender = Sender(cluster)

    def attempt(*values):
        """Each is stamped anew, and merged with one more record."""
        return sender.produce(proxy.address, *map(Record, values))

    with cluster.relay.stall_requests(sender.topic, Api.PRODUCE):
        refused = [attempt(b"a"), attempt(b"a", b"b"), attempt(b"a", b"b", b"c")]
        cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
    last = attempt(b"a", b"b", b"c", b"d")

    assert [answer.error for answer in refused] == [Error.NOT_LEADER] * 3
    assert last.error == Error.NONE
    assert b"".join(lab.log(sender.topic).values) == expected
    assert last.offset == expected.index(b"abcd")
    assert attempt(b"a").offset == len(expected), "one copy must not back a second success"


@pytest.mark.parametrize(("dedup", "copies"), [("on", 1), ("observe", 2)])
def test_an_original_arrives_after_its_retry(lab, cluster, dedup, copies):
    proxy = lab.proxy({LISTENER: {"dedup": dedup}}, relayed=True)
    sender = Sender(cluster)
    record = Record(b"late", timestamp=fine_timestamp())

    with proxy.relay.stall_requests(sender.topic, Api.PRODUCE):
        with sender.connect(proxy.address) as abandoned:
            sender.send(abandoned, record)
        proxy.relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
        assert sender.produce(proxy.listen, record).offset == 0
    proxy.wait_for_log(f"1 duplicate in {sender.topic}-0")

    assert sender.produce(proxy.listen, Record(b"next")).offset == copies
    assert lab.log(sender.topic).values == [b"late"] * copies + [b"next"]


@pytest.mark.parametrize(("dedup", "copies"), [("on", 1), ("observe", 2)])
def test_a_close_right_behind_a_write_is_seen_before_its_retry(lab, cluster, dedup, copies):
    """Both connections were read a moment ago, and the proxy finds all three events at once."""
    proxy = lab.proxy({LISTENER: {"dedup": dedup}})
    sender = Sender(cluster)

    with sender.connect(proxy.address) as first, sender.connect(proxy.address) as second:
        for connection, value in ((first, b"a"), (second, b"b"), (first, b"c")):
            sender.send(connection, Record(value))
            assert api.receive_produced(connection).error == Error.NONE
        with proxy.frozen():
            sender.send(first, Record(b"x", timestamp=(stamp := fine_timestamp())))
            first.close()
            sender.send(second, Record(b"x", timestamp=stamp + 1))
        assert api.receive_produced(second).error == Error.NONE

    sender.wait_until_stored(3 + copies)
    assert lab.log(sender.topic).values == [b"a", b"b", b"c"] + [b"x"] * copies


def test_observe_writes_the_retry_and_says_what_it_would_have_done(lab, cluster):
    proxy = lab.proxy({LISTENER: {"dedup": "observe"}}, relayed=True)
    sender = Sender(cluster)
    record = Record(b"twice", timestamp=fine_timestamp())

    lose_the_answer(proxy, sender, record)

    assert sender.produce(proxy.address, record).offset == 1
    assert lab.log(sender.topic).records == [record, record]
    assert f"observed 1 duplicate in {sender.topic}-0 by rule timestamp" in proxy.log
    assert "absorbed" not in proxy.log


def test_a_topic_overrides_its_listener(lab, cluster):
    proxy = lab.proxy(
        {
            LISTENER: {"retry.match": "content"},
            "topic strict-*": {"retry.match": "unacknowledged"},
            "topic stamped-*": {"retry.match": "timestamp"},
            "topic partial-*": {"dedup": "on"},
            "topic partial*": {"retry.match": "unacknowledged"},
        },
        relayed=True,
    )

    def copies(prefix, *, restamped):
        sender = Sender(cluster, prefix)
        stamp = fine_timestamp()
        lose_the_answer(proxy, sender, Record(b"x", timestamp=stamp))
        sender.produce(proxy.address, Record(b"x", timestamp=stamp + restamped))
        return sender.stored

    found = {
        prefix: (copies(prefix, restamped=False), copies(prefix, restamped=True))
        for prefix in ("strict", "stamped", "partial", "unnamed")
    }

    assert found == {"strict": (2, 2), "stamped": (1, 2), "partial": (1, 1), "unnamed": (1, 1)}


def test_the_log_names_an_absorbed_run_but_not_its_payload(lab, cluster):
    proxy = lab.proxy({"proxy": {"log.level": "debug"}}, relayed=True)
    sender = Sender(cluster)
    headers = ((b"secret-name", b"secret-header"),)
    records = [Record(b"secret-%d" % n, b"secret-key", headers, fine_timestamp()) for n in range(3)]
    sender.produce(proxy.address, Record(b"one"), Record(b"two"))

    lose_the_answer(proxy, sender, *records)

    assert sender.produce(proxy.address, *records).offset == 2
    assert re.findall(r"client .* absorbed .*", proxy.log) == [
        f'client 127.0.0.1 "{sender.topic}": absorbed 3 duplicates in {sender.topic}-0'
        " by rule timestamp, first offset 2"
    ]
    assert "secret" not in proxy.log


def test_the_log_of_absorbed_runs_is_limited_and_counts_what_it_leaves_out(lab, cluster):
    proxy = lab.proxy({LISTENER: {"retry.match": "content"}})
    sender = Sender(cluster)
    sender.produce(proxy.address, Record(b"same"))
    began, repeats = time.monotonic(), 0

    def repeat_until_lines_are_left_out():
        nonlocal repeats
        for _ in range(LINES_PER_SECOND):
            sender.send(connection, Record(b"same"))
            assert api.receive_produced(connection).offset == 0
            repeats += 1
            if "left out" in proxy.log.splitlines()[-1]:
                return True
        return False

    with sender.connect(proxy.address) as connection:
        wait_for("a note of lines left out", repeat_until_lines_are_left_out)

    lines = proxy.log.count("absorbed 1 duplicate")
    left_out = sum(map(int, re.findall(r"\((\d+) lines like this were left out\)", proxy.log)))
    assert lines <= LINES_PER_SECOND * (time.monotonic() - began + 1)
    assert lines + left_out == repeats


def test_a_batch_that_is_scattered_in_the_log_has_no_offset(lab, cluster, measured):
    """The manual names the libraries that count on from that -1, and so report wrong offsets."""
    proxy = lab.proxy({LISTENER: {"retry.match": "content"}})
    workload = Workload(count=500, keys=0)
    producers = {}
    for client in CLIENTS:
        sender = Sender(cluster, client)
        records = [Record(workload.value(sender.topic, n)) for n in range(workload.count)]
        sender.produce(proxy.address, *reversed(records))
        assert sender.produce(proxy.address, *records).offset == -1
        producers[client] = lab.producer(client, proxy.address, workload, topic=sender.topic)

    verdicts = {client: lab.verdict(producer) for client, producer in producers.items()}

    miscounted = {client: each.miscounted for client, each in verdicts.items() if each.miscounted}
    measured("wrong offsets", miscounted)
    assert {(each.stored, each.misplaced) for each in verdicts.values()} == {(workload.count, 0)}
    assert set(miscounted) == {"librdkafka", "sarama", "kafka-go"}


def test_a_retry_whose_sender_has_already_left_does_not_spend_the_credit(lab, cluster):
    proxy = lab.proxy({LISTENER: {"retry.match": "unacknowledged"}})
    sender = Sender(cluster)
    with sender.unconfirmed(proxy.address, Record(b"once")) as first:
        first.close()
        sender.wait_until_stored(1)
    sender.produce(proxy.address, Record(b"settled"))

    # The request and the close then wait in the kernel together.
    proxy.send_signal(signal.SIGSTOP)
    with sender.connect(proxy.address) as second:
        sender.send(second, Record(b"once"))
    proxy.send_signal(signal.SIGCONT)
    proxy.wait_for_log("absorbed 1 duplicate")

    assert sender.produce(proxy.address, Record(b"once")).offset == 0


def test_a_parked_fetch_does_not_hold_up_its_connections_first_write(lab, cluster):
    proxy = lab.proxy({"proxy": {"threads": 8}})
    idle = cluster.create_topic(replicas=[1])
    for _ in range(3):
        sender = Sender(cluster)
        with sender.connect(proxy.broker_address(1)) as connection:
            fetch = Writer().int32(-1).int32(600_000).int32(1).int32(1 << 20).int8(0).count(1)
            connection.send(Api.FETCH, 4, fetch.string(idle).count(1).int32(0).int64(0).int32(1))
            sender.send(connection, Record(b"behind"))
            sender.wait_until_stored(1)
