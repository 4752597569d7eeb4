"""commit = transaction, one exact history at a time."""

import re
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import confluent_kafka
import pytest

from rig import api, old_api
from rig.admin import reload
from rig.api import Error
from rig.clients import ALL_CODECS
from rig.pipeline import Outcome, Outputs, Pipeline
from rig.proxy import LISTENER
from rig.records import Batch, Record, awkward_records, fine_timestamp
from rig.relay import Fault
from rig.wait import PATIENCE, wait_for
from rig.wire import Api, Connection, Writer

COUNT = 10
ADD_OFFSETS_TO_TXN = 25


@pytest.fixture
def pipeline(cluster):
    pipeline = Pipeline(cluster, "steered")
    pipeline.feed(COUNT)
    return pipeline


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(max_workers=16)
    yield pool.submit
    pool.shutdown(wait=False)


def start(lab, pipeline, config=None, **group_settings):
    proxy = lab.proxy((config or {}) | pipeline.config(**group_settings))
    app = lab.member(proxy.address, pipeline)
    app.join()
    return proxy, app


def rewind_and_finish(app):
    assert app.heartbeat() == Error.ILLEGAL_GENERATION
    app.join()
    app.copy()
    assert app.commit() == Error.NONE
    return app.pipeline.outcome()


def transactional_id(cluster, pipeline):
    listed = cluster.tool(
        "org.apache.kafka.tools.TransactionsCommand", f"--bootstrap-server={cluster.direct}", "list"
    )
    return re.search(rf"oncegate-{pipeline.group}-127\.0\.0\.1-[0-9a-f]{{16}}\b", listed)[0]


def test_outputs_are_kept_as_they_were_sent(lab, cluster, pipeline):
    topics = {codec: cluster.create_topic(f"kept-{codec}", partitions=2) for codec in ALL_CODECS}
    _, app = start(lab, pipeline, outputs="kept-*")
    records = [*awkward_records(), Record(b"worth compressing" * 1000)]
    app.poll()

    for codec, topic in topics.items():
        produced = api.produce(app.producer, topic, Batch(records, codec), partition=1)
        assert (produced.error, produced.offset) == (Error.NONE, 0)
    assert app.commit(metadata="note") == Error.NONE

    for codec, topic in topics.items():
        log = lab.log(topic)
        assert log.records == records
        assert {position.partition for position in log.by_position()} == {1}
        assert {(batch.codec, batch.transactional) for batch in log.batches} == {(codec, True)}
    committed = old_api.fetch_offset(app.coordinator, 1, pipeline.group, pipeline.input)
    assert committed == (COUNT, "note", Error.NONE)


def fetch_offset(address, version, pipeline):
    """Does not ask for a stable offset."""
    request = Writer(flexible=version >= 6).string(pipeline.group)
    api.one_partition(request, pipeline.input, 0).tags().raw(b"\0" * (version >= 7)).tags()
    with Connection(api.coordinator(address, pipeline.group), f"{pipeline.group}-{version}") as to:
        answer = to.call(Api.OFFSET_FETCH, version, request)
    answer.raw(4 * (version >= 3))  # throttle time
    return api.skip_to_partition(answer).int64()


def test_a_commit_and_offset_fetches_wait_for_the_transaction(lab, cluster, pipeline, background):
    proxy, app = start(lab, pipeline)
    records = app.copy()
    relay, versions = cluster.relay, range(8)

    with relay.stall_requests(pipeline.group, Api.END_TXN):
        commit = background(app.commit)
        relay.wait_for_fault(Fault.STALL_REQUESTS, pipeline.group)
        fetches = [background(fetch_offset, proxy.address, each, pipeline) for each in versions]
        askers = [f"{pipeline.group}-{version}" for version in versions]
        wait_for("retries", lambda: all(relay.requests(Api.OFFSET_FETCH, a) > 1 for a in askers))
        assert fetch_offset(cluster.direct, 1, pipeline) == 0
        assert pipeline.outputs() == Outputs(open=records)
        assert not any(call.done() for call in (commit, *fetches))

    assert commit.result() == Error.NONE
    assert [fetch.result() for fetch in fetches] == [COUNT] * len(versions)
    assert pipeline.settled_outputs() == Outputs(committed=records)


def join_as_follower(lab, proxy, pipeline, background):
    """The leader is connected directly. Until it syncs, the follower's SyncGroup stays open."""
    leader, app = (lab.member(to, pipeline) for to in (lab.cluster.direct, proxy.address))
    leader.join()
    at_start = Writer().string(pipeline.group).int32(leader.generation).string(leader.id).int64(-1)
    api.one_partition(at_start, pipeline.input, 0).int64(0).string("")
    api.check(
        api.skip_to_partition(leader.coordinator.call(Api.OFFSET_COMMIT, 2, at_start)).int16()
    )
    joined = background(app.join_group)
    wait_for("a rebalance", lambda: leader.heartbeat() == Error.REBALANCE_IN_PROGRESS)
    leader.join_group(rejoin=True)
    joined.result()
    return leader, app


def commit_behind_a_sync(proxy, app):
    """As librdkafka does when it rejoins in the background, with earlier records in hand."""
    app.position = COUNT
    app.send_sync()
    app.send_commit()
    proxy.wait_for_log("a commit is refused")


@pytest.mark.parametrize("routing", ["ports", "single"])
def test_a_refused_commit_does_not_strand_the_sync_before_it(lab, pipeline, background, routing):
    proxy = lab.proxy(pipeline.config())
    leader, app = join_as_follower(lab, proxy, pipeline, background)

    commit_behind_a_sync(proxy, app)
    time.sleep(0.5)  # for a LeaveGroup to overtake the SyncGroup
    leader.send_sync(owner=app.id)

    app.receive_sync()
    assert app.receive_commit() == Error.REBALANCE_IN_PROGRESS
    assert app.fetch() == []
    app.rewind()
    app.copy()
    assert app.commit() == Error.NONE
    assert pipeline.outcome().is_exactly_once


@pytest.mark.parametrize("routing", ["ports", "single"])
def test_a_sync_that_its_client_has_given_up_is_no_rebalance(lab, pipeline, background, routing):
    proxy = lab.proxy(pipeline.config())
    leader, app = join_as_follower(lab, proxy, pipeline, background)
    commit_behind_a_sync(proxy, app)

    # The coordinator never answers the SyncGroup of a member that has been removed.
    time.sleep(0.5)  # for it to arrive first
    leader.coordinator.call(Api.LEAVE_GROUP, 0, Writer().string(pipeline.group).string(app.id))
    leader.leave()
    app.connect()
    app.join()
    app.copy()
    assert app.commit() == Error.NONE

    # From its first commit on, the app may commit ahead, and a rebalance would bring error 27.
    pipeline.feed(COUNT)
    app.copy()
    assert app.commit() == Error.NONE
    assert pipeline.outcome().is_exactly_once


def write_and_hang_up(app, records):
    """The records are stored, and the app has not heard so."""
    relay, group = app.pipeline.cluster.relay, app.pipeline.group
    with relay.stall_answers(group, Api.PRODUCE):
        api.send_produce(app.producer, app.pipeline.output, Batch(records))
        relay.wait_for_fault(Fault.STALL_ANSWERS, group)
        app.connect()


def finely_stamped(records):
    return [replace(record, timestamp=fine_timestamp()) for record in records]


@pytest.mark.parametrize(("dedup", "duplicated"), [(None, 0), ("observe", COUNT)])
def test_a_retry_inside_a_transaction_is_absorbed(lab, pipeline, dedup, duplicated):
    _, app = start(lab, pipeline, {LISTENER: {"dedup": dedup}})
    records = finely_stamped(app.poll())

    write_and_hang_up(app, records)
    assert app.write(records).error == Error.NONE
    assert app.commit() == Error.NONE

    assert pipeline.outcome() == Outcome(COUNT, lost=0, duplicated=duplicated, aborted=0)


@pytest.mark.parametrize("proxy_is_killed", [False, True])
def test_a_replay_after_an_abort_is_not_absorbed(lab, pipeline, proxy_is_killed):
    proxy, app = start(lab, pipeline)
    records = finely_stamped(app.poll())
    write_and_hang_up(app, records)

    if proxy_is_killed:
        proxy.kill()
        proxy.start()
        app.connect()
    app.generation -= 1
    assert app.heartbeat() == Error.ILLEGAL_GENERATION
    app.join()
    app.poll()
    assert app.write(records).error == Error.NONE
    assert app.commit() == Error.NONE

    assert pipeline.settled_outputs() == Outputs(committed=records, aborted=records)


@pytest.mark.parametrize("noticed_by", ["commit", "output"])
def test_a_fenced_link_recovers(lab, cluster, pipeline, noticed_by):
    proxy, app = start(lab, pipeline)
    records = app.poll()
    app.write(records[:4])

    name = transactional_id(cluster, pipeline)
    rival = {"bootstrap.servers": str(cluster.direct), "transactional.id": name}
    confluent_kafka.Producer(rival | {"retry.backoff.ms": 10}).init_transactions(PATIENCE)
    assert pipeline.settled_outputs() == Outputs(aborted=records[:4])
    if noticed_by == "output":
        assert app.write(records[4:]).error == Error.NONE

    assert app.commit() == Error.ILLEGAL_GENERATION
    assert pipeline.committed == 0
    assert "the transaction has failed" in proxy.log
    assert "another instance has taken the transactional ID" in proxy.log
    # The rival may have the consumer, so an output that finds the link fenced is written plainly.
    duplicated = COUNT - 4 if noticed_by == "output" else 0
    assert rewind_and_finish(app) == Outcome(COUNT, lost=0, duplicated=duplicated, aborted=4)


def test_a_commit_whose_answer_is_lost_counts_once(lab, cluster, pipeline):
    _, app = start(lab, pipeline)
    app.copy()

    cluster.relay.drop_answer(Fault.DROP_AND_RESET, pipeline.group, Api.END_TXN)
    assert app.commit() == Error.NONE
    assert cluster.relay.faults(Fault.DROP_AND_RESET, pipeline.group) == 1
    pipeline.feed(COUNT)
    app.copy()
    assert app.commit() == Error.NONE

    assert pipeline.outcome() == Outcome(2 * COUNT, lost=0, duplicated=0, aborted=0)
    # A stray copy of the first EndTxn cannot end the second transaction.
    first, second = (batch.epoch for batch in lab.log(pipeline.output).batches)
    assert second > first


def test_a_commit_that_outlives_the_proxy_counts_once(lab, cluster, pipeline, background):
    proxy, app = start(lab, pipeline)
    app.copy()

    with cluster.relay.stall_answers(pipeline.group, Api.END_TXN):
        commit = background(app.commit)
        cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, pipeline.group)
        proxy.kill()
    assert isinstance(commit.exception(), ConnectionError)
    proxy.start()
    app.connect()
    pipeline.feed(COUNT)

    assert rewind_and_finish(app) == Outcome(2 * COUNT, lost=0, duplicated=0, aborted=0)


@pytest.mark.long
def test_an_output_that_is_held_up_past_the_session_is_not_written_plainly(lab, cluster, pipeline):
    proxy = lab.proxy(pipeline.config())
    app = lab.member(proxy.address, pipeline)
    app.join(session_timeout_ms=4000)
    records = app.poll()

    with cluster.relay.stall_answers(pipeline.group, Api.PRODUCE):
        for part in (records[:1], records[1:]):
            api.send_produce(app.producer, pipeline.output, Batch(part))
            cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, pipeline.group)
        proxy.wait_for_log("silent for its session timeout")
    assert {api.receive_produced(app.producer).error for _ in range(2)} == {Error.NONE}

    assert rewind_and_finish(app) == Outcome(COUNT, lost=0, duplicated=0, aborted=COUNT)


def test_a_member_gets_no_fetch_session(lab, cluster, pipeline):
    """In a session, a Fetch would not show the position of every partition."""

    def fetch(connection, session, epoch):
        request = Writer().int32(-1).int32(0).int32(1).int32(1000).int8(0)
        api.one_partition(request.int32(session).int32(epoch), pipeline.input, 0)
        answer = connection.call(Api.FETCH, 7, request.int64(0).int64(-1).int32(1000).count(0))
        answer.int32()  # throttle time
        return answer.int16(), answer.int32()

    proxy, app = start(lab, pipeline)
    with api.connect_to_leader(proxy.address, pipeline.input) as bystander:
        _, session = fetch(bystander, 0, 0)
        assert session != 0
        assert fetch(app.consumer, 0, 0) == (Error.NONE, 0)
        assert fetch(app.consumer, session, 1) == (Error.FETCH_SESSION_ID_NOT_FOUND, 0)
        assert fetch(bystander, session, 1) == (Error.NONE, session)


@pytest.mark.parametrize(
    ("settings", "cure"),
    [({"enable.idempotence": True}, "set producer.adopt = true"), ({"acks": 0}, "use acks=1")],
    ids=["own-producer-id", "acks-0"],
)
def test_outputs_that_cannot_join_get_at_least_once(lab, pipeline, settings, cure):
    proxy, app = start(lab, pipeline)
    proxy.config[LISTENER]["producer.adopt"] = "false"
    reload(proxy)
    route = {"bootstrap.servers": str(proxy.address), "client.id": pipeline.output}
    producer = confluent_kafka.Producer(route | settings)
    producer.list_topics(pipeline.output, PATIENCE)

    for record in app.poll():
        producer.produce(pipeline.output, record.value)
        assert producer.flush(PATIENCE) == 0
    assert app.commit() == Error.NONE

    wait_for("the outputs", lambda: len(pipeline.outputs().plain) == COUNT)
    assert pipeline.outcome().is_exactly_once
    assert proxy.log.count("degraded to at-least-once") == proxy.log.count(cure) == 1


def test_a_commit_of_hand_assigned_partitions_is_refused(lab, cluster, pipeline):
    proxy = lab.proxy(pipeline.config())

    def commit_as(group):
        settings = {"bootstrap.servers": str(proxy.address), "enable.auto.commit": False}
        consumer = confluent_kafka.Consumer(settings | {"group.id": group})
        consumer.assign([confluent_kafka.TopicPartition(pipeline.input, 0, 0)])
        try:
            consumer.commit(consumer.poll(PATIENCE), asynchronous=False)
        finally:
            consumer.close()

    with pytest.raises(confluent_kafka.KafkaException, match="ILLEGAL_GENERATION"):
        commit_as(pipeline.group)
    commit_as(f"{pipeline.group}-control")

    assert "the app must subscribe, not assign partitions by hand" in proxy.log
    assert cluster.committed(pipeline.group, pipeline.input) == -1
    assert cluster.committed(f"{pipeline.group}-control", pipeline.input) == 1


def test_offsets_are_reset_on_the_brokers_while_the_proxy_runs(lab, cluster, pipeline):
    _, app = start(lab, pipeline)
    records = app.copy()
    assert app.commit() == Error.NONE
    pipeline.wait_until_committed()
    app.leave()

    with Connection(cluster.coordinator(pipeline.group).direct) as tool:
        request = Writer().string(pipeline.group).int32(-1).string("").int64(-1)
        api.one_partition(request, pipeline.input, 0).int64(4).string("")
        api.check(api.skip_to_partition(tool.call(Api.OFFSET_COMMIT, 2, request)).int16())
    app.join()

    assert app.copy() == records[4:]
    assert app.commit() == Error.NONE
    assert pipeline.outcome() == Outcome(COUNT, lost=0, duplicated=COUNT - 4, aborted=0)


def test_outputs_are_committed_alone_at_the_transaction_timeout(lab, pipeline):
    proxy, app = start(lab, pipeline, transaction_timeout="1s")

    records = app.copy()

    assert pipeline.settled_outputs() == Outputs(committed=records)
    assert "no commit came within transaction.timeout" in proxy.log
    assert pipeline.committed == 0
    assert app.commit() == Error.NONE
    assert pipeline.outcome().is_exactly_once


def test_outputs_behind_a_closed_gate_are_aborted_at_the_timeout(lab, pipeline):
    _, app = start(lab, pipeline, transaction_timeout="6s")

    app.write(records := [Record(b"from before the app rejoined")])
    assert app.heartbeat() == Error.NONE

    assert pipeline.settled_outputs() == Outputs(aborted=records)


def test_a_drain_waits_for_the_next_commit(lab, pipeline):
    proxy, app = start(lab, pipeline, {"proxy": {"drain.timeout": "5m"}})
    records = app.copy()

    proxy.send_signal(signal.SIGTERM)
    pipeline.feed(COUNT)
    wait_for("an emptied answer", lambda: not api.fetch(app.consumer, pipeline.input, 0, COUNT))
    assert "records are held: the proxy is stopping" in proxy.log
    assert app.commit() == Error.NONE

    assert proxy.wait() == 0
    assert pipeline.settled_outputs() == Outputs(committed=records)
    wait_for("the offset", lambda: pipeline.committed == COUNT)


@pytest.mark.long
def test_a_drain_that_sees_no_commit_keeps_the_outputs(lab, pipeline):
    proxy, app = start(lab, pipeline, {"proxy": {"drain.timeout": "3s"}})
    records = app.copy()

    proxy.stop()

    assert "no commit came within drain.timeout" in proxy.log
    assert pipeline.settled_outputs() == Outputs(committed=records)
    assert pipeline.committed == 0


def test_an_output_that_is_too_large_does_not_stall_the_link(lab, cluster):
    pipeline = Pipeline(cluster, "large", output_configs={"max.message.bytes": 10_000})
    pipeline.feed(COUNT)
    proxy, app = start(lab, pipeline)

    # The app skips what it cannot write, and meets it again after the rewind.
    for answer in (Error.ILLEGAL_GENERATION, Error.NONE):
        first = app.copy()
        assert app.write([Record(bytes(20_000))]).error == Error.MESSAGE_TOO_LARGE
        assert app.commit() == answer
        if answer:
            app.join()
    pipeline.feed(COUNT)
    second = app.copy()
    assert app.commit() == Error.NONE

    assert pipeline.settled_outputs() == Outputs(plain=first, committed=second, aborted=first)
    assert proxy.log.count("degraded to at-least-once up to the next commit") == 1


def test_batches_that_fit_alone_are_not_refused_together(lab, cluster):
    pipeline = Pipeline(cluster, "fitting", output_configs={"max.message.bytes": 10_000})
    pipeline.feed(COUNT, size=6000)
    proxy, app = start(lab, pipeline)

    def copy_and_commit():
        records = app.poll()
        for record in records:
            api.send_produce(app.producer, pipeline.output, Batch([record]))
        assert {api.receive_produced(app.producer).error for _ in records} == {Error.NONE}
        return app.commit()

    with cluster.relay.delay(0.05, pipeline.group):
        assert copy_and_commit() == Error.ILLEGAL_GENERATION
    app.join()
    assert copy_and_commit() == Error.NONE

    assert pipeline.outcome().is_exactly_once
    assert "degraded" not in proxy.log


@pytest.mark.long
def test_a_link_whose_consumer_never_comes_writes_plainly(lab, pipeline):
    proxy = lab.proxy(pipeline.config())
    app = lab.member(proxy.address, pipeline)

    assert app.write(orphans := [Record(b"orphan")]).error == Error.NONE
    assert pipeline.outputs() == Outputs(plain=orphans)
    assert proxy.log.count("the link is broken, and outputs are written plainly") == 1

    app.join()
    records = app.copy()
    assert app.commit() == Error.NONE
    assert pipeline.settled_outputs() == Outputs(plain=orphans, committed=records)
    assert "the link is whole again" in proxy.log


def test_a_partition_that_lacks_replicas_is_not_retried_every_millisecond(
    lab, cluster, background, measured
):
    """One link's output waits. So does the other's commit, for the last transaction's marker."""
    strict = {"min.insync.replicas": 3}
    writing, committing = (Pipeline(cluster, name, output_configs=strict) for name in "ab")
    proxy = lab.proxy(
        {"proxy": {"answer.timeout": "2m"}}
        | writing.config(transaction_timeout="5m")
        | committing.config(transaction_timeout="5m")
    )
    coordinators = [
        cluster.coordinator(writing.group).direct,
        cluster.retry("one", lambda: api.coordinator(cluster.direct, "any", transactional=True)),
    ]
    spare = next(b for b in reversed(cluster.running_brokers) if b.direct not in coordinators)
    writer, committer = apps = [lab.member(proxy.address, each) for each in (writing, committing)]
    for app in apps:
        app.pipeline.feed(COUNT)
        app.join()
    records, copied = writer.poll(), committer.copy()
    control = confluent_kafka.Producer(
        {"bootstrap.servers": cluster.relayed, "client.id": f"{writing.group}-control"}
    )
    retries = {
        "output": (Api.PRODUCE, writing.group),
        "commit": (ADD_OFFSETS_TO_TXN, committing.group),
        "direct": (Api.PRODUCE, f"{writing.group}-control"),
    }

    def counts():
        return {name: cluster.relay.requests(*what) for name, what in retries.items()}

    spare.stop()
    try:
        committer.position -= 1
        assert committer.commit() == Error.NONE
        committer.position += 1
        write, commit = background(writer.write, records), background(committer.commit)
        control.produce(writing.output, b"control")
        wait_for("retries", lambda: min(counts().values()) >= 3)
        time.sleep(1)
        began, before = time.monotonic(), counts()
        time.sleep(1)
        after = counts()
        rates = {name: (after[name] - before[name]) / (time.monotonic() - began) for name in after}
        assert not any(call.done() for call in (write, commit))
    finally:
        cluster.start()

    measured("requests a second", {name: round(rate) for name, rate in rates.items()})
    assert max(rates.values()) <= 12
    assert write.result().error == writer.commit() == Error.NONE
    assert writing.settled_outputs().committed == records
    # The second commit gives up if the broker takes over 30 s to start.
    assert commit.result() in (Error.NONE, Error.ILLEGAL_GENERATION)
    assert committing.settled_outputs().committed == copied


def test_a_link_whose_thread_cannot_start_tries_again(lab, pipeline):
    """Threads get stacks so large that a cap on address space refuses them, and nothing else."""
    stack, limits = 512 << 20, resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (stack, limits[1]))
    try:
        proxy = lab.proxy(pipeline.config())
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, limits)
    app = lab.member(proxy.address, pipeline)
    used = int(Path(f"/proc/{proxy.pid}/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.prlimit(proxy.pid, resource.RLIMIT_AS)
    resource.prlimit(proxy.pid, resource.RLIMIT_AS, (used + stack // 2, limits[1]))

    app.join()
    proxy.wait_for_log("cannot start the link's thread")
    assert app.fetch() == []
    resource.prlimit(proxy.pid, resource.RLIMIT_AS, limits)

    app.copy()
    assert app.commit() == Error.NONE
    assert pipeline.outcome() == Outcome(COUNT, lost=0, duplicated=0, aborted=0)


def test_a_damaged_instance_file_is_refused(lab, pipeline):
    proxy = lab.proxy(pipeline.config(), start=False)
    proxy.state_dir.mkdir()
    path = proxy.state_dir / "instance"
    whole = "oncegate instance, format 1: 0123456789abcdef\n"

    for damaged in ("", whole[:-5], whole[:-5] + "zzzz\n", whole.replace("format 1", "format 2")):
        path.write_text(damaged)
        assert "instance is damaged, or from a newer oncegate" in proxy.refusal()
        assert path.read_text() == damaged
