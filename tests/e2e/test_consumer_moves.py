"""Real consumers reset, seek, pause and restart, directly and under each mode of a [group]."""

import time

import pytest
from confluent_kafka import admin as kafka_admin

from rig.admin import Admin
from rig.routes import COUNT, MODES, Routes
from rig.wait import PATIENCE, wait_for
from rig.wire import Api

BRIEF, FOREVER = "300ms", "1h"


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def visible(pipeline):
    outputs = pipeline.settled_outputs()
    return sorted(record.value for record in outputs.plain + outputs.committed)


def expect(movers, offsets):
    """Each has copied exactly these records of a topic with one partition."""
    for route, mover in movers.items():
        assert mover.wait_for_offsets(len(offsets)) == list(offsets), route
    for route, mover in movers.items():
        assert visible(mover.pipeline) == sorted(mover.pipeline.inputs[n] for n in offsets), route


def wait_until_committed(movers):
    for mover in movers.values():
        mover.pipeline.wait_until_committed()


def tell(movers, line):
    for mover in movers.values():
        mover.tell(line)


def wait_for_fetches(cluster, pipeline):
    fetches = cluster.relay.requests(Api.FETCH, pipeline.input) + 2
    wait_for("fetches", lambda: cluster.relay.requests(Api.FETCH, pipeline.input) >= fetches)


def members(proxy):
    return [link["members"] for link in Admin(proxy).status()["gates"]]


# --- Resets ---


@pytest.mark.parametrize(
    "library", ["sarama", "kafka-go", "kafkajs", long("librdkafka"), long("java")]
)
def test_an_offset_that_retention_has_passed_is_reset_to_the_start(lab, library):
    routes = Routes(lab, BRIEF)
    routes.set_offsets(5)
    routes.trim(before=10)

    movers = routes.start(library)

    expect(movers, range(10, COUNT))
    wait_until_committed(movers)
    assert not movers["transaction"].pipeline.outputs().plain


@pytest.mark.parametrize("library", ["sarama", long("kafkajs"), long("librdkafka"), long("java")])
def test_a_reset_to_the_end_is_committed_before_any_record_is_read(lab, cluster, library):
    """Or a crash would reset it again, past the records in between. kafka-go never goes there."""
    routes = Routes(lab, FOREVER)
    routes.set_offsets(5)
    routes.trim(before=10)

    movers = routes.start(library, reset="latest")
    direct = routes.pipelines["direct"]
    wait_for("the reset", lambda: cluster.relay.requests(Api.LIST_OFFSETS, direct.input))
    wait_for_fetches(cluster, direct)
    for mode in MODES:
        routes.pipelines[mode].wait_until_committed()
    routes.feed(5)

    expect(movers, range(COUNT, COUNT + 5))


@pytest.mark.parametrize("library", ["sarama", long("kafkajs"), long("java")])
def test_an_offset_beyond_the_end_is_reset(lab, library):
    """As when a topic is made again. Even directly, kafka-go and librdkafka never commit less."""
    routes = Routes(lab, BRIEF)
    routes.set_offsets(1000)

    movers = routes.start(library)

    expect(movers, range(COUNT))
    wait_until_committed(movers)
    assert not movers["transaction"].pipeline.outputs().plain


# --- Seeks ---


@pytest.mark.parametrize("library", ["kafkajs", long("librdkafka"), long("java")])
def test_seeks_go_back_and_forth(lab, library):
    """kafkajs commits the offset and reads it back. It takes both -1 and -2 for a reset."""
    routes = Routes(lab, FOREVER)
    movers = routes.start(library)
    expect(movers, offsets := [*range(COUNT)])

    for offset in (15, -2, -1) if library == "kafkajs" else (15, -2):
        tell(movers, f"seek {offset}")
        expect(movers, offsets := [*offsets, *range(max(offset, 0), COUNT)])

    tell(movers, "pause 0")
    routes.feed(COUNT)
    tell(movers, f"seek {COUNT + 15}")
    tell(movers, "resume 0")
    expect(movers, [*offsets, *range(COUNT + 15, 2 * COUNT)])
    assert routes.pipelines["delay"].committed == 0


@pytest.mark.long
def test_kafkajs_seeks_after_a_restart_of_the_proxy(lab, cluster):
    """A link that holds commits then takes the member without knowing its partitions."""
    routes = Routes(lab, FOREVER)
    movers = routes.start("kafkajs")
    expect(movers, offsets := [*range(COUNT)])
    movers.pop("transaction").kill()

    routes.proxy.kill()
    routes.proxy.start()
    wait_for("the members", lambda: members(routes.proxy) == [1, 1])
    for mover in movers.values():
        wait_for_fetches(cluster, mover.pipeline)

    for offset in (15, -2):
        tell(movers, f"seek {offset}")
        expect(movers, offsets := [*offsets, *range(max(offset, 0), COUNT)])


@pytest.mark.parametrize("library", ["kafkajs", long("librdkafka"), long("java")])
def test_an_app_begins_before_its_committed_offset(lab, library):
    routes = Routes(lab, BRIEF)
    routes.set_offsets(10)

    movers = routes.start(library, on_join="seek 5")

    expect(movers, range(5, COUNT))
    wait_until_committed(movers)


@pytest.mark.long
@pytest.mark.parametrize("library", ["kafkajs", "librdkafka", "java"])
def test_an_app_without_a_committed_offset_begins_where_it_likes(lab, library):
    movers = Routes(lab, BRIEF).start(library, on_join="seek 15")

    expect(movers, range(15, COUNT))
    wait_until_committed(movers)


@pytest.mark.parametrize("library", ["librdkafka", "java"])
@pytest.mark.long
def test_an_app_that_always_begins_beyond_its_committed_offset_falls_back(lab, library):
    routes = Routes(lab, BRIEF)
    routes.set_offsets(10)

    movers = routes.start(library, on_join="seek 15")

    expect(movers, range(15, COUNT))
    wait_until_committed(movers)
    assert routes.proxy.log.count("with held commits: the app seeks past") == 1


@pytest.mark.long
def test_a_first_seek_forward_by_commit_is_refused_only_under_transactions(lab):
    """There it looks like the commit of inputs whose outputs were aborted."""
    routes = Routes(lab, FOREVER)
    routes.set_offsets(10)

    movers = routes.start("kafkajs", on_join="seek 15")

    expect({"transaction": movers.pop("transaction")}, range(10, COUNT))
    expect(movers, range(15, COUNT))


# --- Pauses, and a topic that grows ---


@pytest.mark.parametrize("library", ["kafkajs", long("java"), long("librdkafka")])
def test_a_paused_partition_holds_up_no_other(lab, library):
    """Java also commits that partition's position, which it has never fetched."""
    routes = Routes(lab, BRIEF, partitions=2)
    settings = {"session.timeout.ms": 600_000, "max.poll.interval.ms": 600_000}

    movers = routes.start(library, on_join="pause 1", settings=settings)
    for mover in movers.values():
        assert mover.wait_for_offsets(COUNT) == [*range(COUNT)]
        assert not mover.offsets(partition=1)
    tell(movers, "resume 1")

    for route, pipeline in routes.pipelines.items():
        assert pipeline.outcome().is_exactly_once, route


@pytest.mark.long
@pytest.mark.parametrize("library", ["java", "librdkafka"])
def test_a_topic_grows(lab, cluster, library):
    routes = Routes(lab, BRIEF)
    refresh = "metadata.max.age.ms" if library == "java" else "topic.metadata.refresh.interval.ms"
    movers = routes.start(library, settings={refresh: 1000})
    wait_until_committed(movers)

    tool = kafka_admin.AdminClient({"bootstrap.servers": str(cluster.direct)})
    for pipeline in routes.pipelines.values():
        growth = tool.create_partitions([kafka_admin.NewPartitions(pipeline.input, 2)])
        growth[pipeline.input].result(PATIENCE)
        cluster.retry("a partition", lambda name=pipeline.input: cluster.leader(name, 1))
        cluster.wait_until_in_sync(pipeline.input)
        pipeline.partitions = range(2)
        pipeline.feed(COUNT)

    wait_until_committed(movers)
    for route, mover in movers.items():
        assert set(visible(mover.pipeline)) == set(mover.pipeline.inputs), route


# --- Static members ---


def start_static(routes, library, session):
    settings = {"group.instance.id": "one", "session.timeout.ms": session * 1000}
    return routes.start(library, settings=settings)


@pytest.mark.parametrize(
    ("library", "session"), [("librdkafka", 120), long("librdkafka", 10), long("java", 120)]
)
def test_a_static_member_restarts(lab, cluster, library, session):
    """With a short session, it also outlasts the time at which the old member would expire."""

    def joins():
        return [cluster.relay.requests(Api.JOIN_GROUP, m.pipeline.input) for m in second.values()]

    routes = Routes(lab, BRIEF)
    first = start_static(routes, library, session)
    wait_until_committed(first)

    for mover in first.values():
        mover.kill()
    expires = time.monotonic() + session
    second = start_static(routes, library, session)
    routes.feed(COUNT)
    wait_until_committed(second)
    counted, joined = members(routes.proxy), joins()
    if session < PATIENCE:
        time.sleep(max(expires + 2 - time.monotonic(), 0))

    assert joins() == joined
    assert counted == [1] * len(MODES)
    assert "a static member has restarted" in routes.proxy.log
    for route, pipeline in routes.pipelines.items():
        assert pipeline.outcome().is_exactly_once, route


@pytest.mark.long
def test_a_static_member_that_has_been_replaced_is_fenced(lab):
    routes = Routes(lab, BRIEF)
    first = start_static(routes, "librdkafka", 120)
    wait_until_committed(first)

    second = start_static(routes, "librdkafka", 120)
    wait_for("the first to end", lambda: not any(mover.running for mover in first.values()))
    routes.feed(COUNT)

    for route, mover in second.items():
        assert mover.pipeline.outcome().is_exactly_once, route
        assert mover.running, route
