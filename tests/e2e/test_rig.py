"""The other tests trust the checker and the relay, so those are tested first, without a proxy."""

import os
from types import SimpleNamespace

import pytest

from rig import api
from rig.checker import Log, Verdict, judge
from rig.cluster import VERSIONS, Cluster
from rig.lab import Lab
from rig.process import run
from rig.producer import Position, Workload
from rig.records import Batch, Record
from rig.relay import Fault
from rig.wait import wait_for


def connect_through_relay(cluster, topic):
    return api.connect_to_leader(cluster.leader(topic).relayed, topic, client_id=topic)


def test_the_checker_counts_each_kind_of_harm():
    workload = Workload()
    stored = [Record(workload.value("app", i), offset=n) for n, i in enumerate([0, 2, 1, 2, 2])]
    acknowledged = {0: Position(0, 0), 1: Position(0, 1), 2: Position(0, 1), 3: Position(0, -1)}
    producer = SimpleNamespace(
        client_id="app", workload=workload, acknowledged=acknowledged, failed={4: "timeout"}
    )

    assert judge(Log({0: [Batch(stored)]}), producer) == Verdict(
        acknowledged=4, failed=1, stored=5, lost=1, duplicated=2, reordered=1, misplaced=1
    )


@pytest.mark.parametrize(
    ("offsets", "misplaced", "miscounted"),
    [
        ([0, -1, 0, 1, 4], 0, 2),
        ([-1, 0, -1, 0, 1], 0, 3),
        ([0, -1, -1, -1, 4], 0, 0),
        ([0, 0, 1, 2, 3], 4, 0),
        ([-1, 0, 3, 1, 2], 3, 1),
        ([-1, 0, 2, 1, 2], 0, 3),
    ],
    ids=["one run", "two runs", "not counted on", "no -1", "wrong after a run", "in turns"],
)
def test_the_checker_knows_offsets_that_were_counted_on_from_none(offsets, misplaced, miscounted):
    workload = Workload()
    stored = [Record(workload.value("app", n), offset=n) for n in range(len(offsets))]
    acknowledged = {n: Position(0, offset) for n, offset in enumerate(offsets)}
    producer = SimpleNamespace(
        client_id="app", workload=workload, acknowledged=acknowledged, failed={}
    )

    verdict = judge(Log({0: [Batch(stored)]}), producer)

    assert (verdict.misplaced, verdict.miscounted) == (misplaced, miscounted)
    assert verdict.is_exactly_once == (not misplaced)


@pytest.mark.parametrize(
    ("second", "breaks"),
    [
        ((7, 1, 2), 0),
        ((7, 2, 0), 0),
        ((7, 1, 3), 1),
        ((7, 2, 2), 1),
        ((7, 0, 0), 1),
        ((-1,) * 3, 1),
    ],
    ids=["next", "new epoch", "gap", "new epoch not at 0", "old epoch", "no producer ID"],
)
def test_the_checker_follows_sequences(second, breaks):
    two = [Record(b"a"), Record(b"b")]
    log = Log({0: [Batch(two, "none", 7, 1, 0), Batch(two, "none", *second)]})

    assert len(log.sequence_breaks()) == breaks


@pytest.mark.parametrize(
    ("fault", "symptom", "text"),
    [
        (Fault.DROP_AND_CLOSE, ConnectionError, "closed by the peer"),
        (Fault.DROP_AND_RESET, ConnectionResetError, "reset"),
        (Fault.DROP_AND_SILENCE, TimeoutError, "timed out"),
    ],
    ids=["close", "reset", "silence"],
)
def test_a_dropped_answer_ends_as_asked_and_its_record_is_stored(
    lab, cluster, fault, symptom, text
):
    topic = cluster.create_topic()
    cluster.relay.drop_answer(fault, topic)
    with connect_through_relay(cluster, topic) as connection:
        api.send_produce(connection, topic, Batch([Record(b"unanswered")]))
        cluster.relay.wait_for_fault(fault, topic)
        connection.socket.settimeout(0.5)
        with pytest.raises(symptom, match=text):
            api.receive_produced(connection)

    assert lab.log(topic).values == [b"unanswered"]


def test_a_stalled_request_arrives_after_its_sender_has_gone(lab, cluster):
    topic = cluster.create_topic()
    with cluster.relay.stall_requests(topic):
        with connect_through_relay(cluster, topic) as connection:
            api.send_produce(connection, topic, Batch([Record(b"late")]))
        cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, topic)
        assert lab.log(topic).values == []

    assert wait_for("the late record", lambda: lab.log(topic).values) == [b"late"]


def test_the_relay_tells_which_process_connects(cluster):
    with cluster.relay.watch_for_strangers(os.getpid()) as strangers:
        api.metadata(cluster.brokers[1].relayed)
        run(["kcat", "-L", "-b", cluster.relayed, "-X", "client.id=stranger"])

    assert set(strangers) == {"stranger"}


@pytest.mark.long
@pytest.mark.parametrize("version", VERSIONS[1:])
def test_older_brokers_run(version, tmp_path):
    with Cluster(tmp_path, size=1, version=version) as cluster, Lab(cluster, tmp_path) as lab:
        verdict = lab.verdict(lab.producer("librdkafka", cluster.relayed, Workload(count=100)))

    assert verdict.stored == verdict.acknowledged == 100
