"""A producer ID that two producers use makes the broker drop records, and report success."""

import contextlib

import pytest

from rig import api
from rig.cluster import Cluster
from rig.lab import Lab
from rig.records import Batch, Record
from rig.sender import Sender
from rig.wire import Api, Connection, Writer

COLLISION = "another producer uses its producer ID"


@pytest.fixture(scope="module")
def own_cluster(pytestconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kafka-wiped")
    with Cluster(folder, size=1, version=pytestconfig.getoption("kafka")) as cluster:
        yield cluster


@pytest.fixture
def lab(own_cluster, tmp_path):
    with Lab(own_cluster, tmp_path) as lab:
        yield lab


def wipe(cluster):
    if cluster.zookeeper_address:
        pytest.skip("an empty ZooKeeper makes a new cluster ID")
    cluster.wipe()


def new_producer_id(cluster):
    def ask():
        with Connection(cluster.direct) as connection:
            answer = connection.call(Api.INIT_PRODUCER_ID, 1, Writer().string(None).int32(1000))
        answer.int32()  # throttle time
        api.check(answer.int16())
        return [answer.int64()]

    return cluster.retry("a producer ID", ask)[0]


def skip_producer_ids(cluster, up_to):
    """Leaves the cluster about to hand out `up_to`."""
    assert up_to == 0 or any(new_producer_id(cluster) == up_to - 1 for _ in range(up_to))


def write(connection, topic, value, **stamp):
    """Returns the offset of a record that must be acknowledged."""
    produced = api.produce(connection, topic, Batch([Record(value)], **stamp))
    api.check(produced.error)
    return produced.offset


def last_producer_id(lab, topic):
    return lab.log(topic).batches[-1].producer_id


def test_writers_from_before_a_wipe_lose_nothing(lab, measured):
    """One writer goes on with its topic, and one turns to a topic that it has never known."""
    cluster = lab.cluster
    topics = {"same": cluster.create_topic(), "other": "made-after-the-wipe"}
    proxy = lab.proxy({"proxy": {"threads": 2}})
    old_ids, acknowledged = {}, {topic: [] for topic in topics.values()}
    with contextlib.ExitStack() as stack:
        old = {name: stack.enter_context(Connection(proxy.address, name)) for name in topics}
        for name, connection in old.items():
            write(connection, topics["same"], name.encode())
            old_ids[name] = last_producer_id(lab, topics["same"])

        wipe(cluster)
        skip_producer_ids(cluster, old_ids["same"])
        for name, topic in topics.items():
            cluster.create_topic(name=topic)
            stack.enter_context(new := Connection(proxy.address, f"new-{name}"))
            writers = [new] + [old[name], new] * 50
            for number, connection in enumerate(writers):
                write(connection, topic, b"%d" % number)
                acknowledged[topic].append(b"%d" % number)

    stored = {topic: lab.log(topic).values for topic in acknowledged}
    for topic, values in stored.items():
        measured(topic, f"{len(values)} of {len(acknowledged[topic])} stored")
    assert stored == acknowledged
    assert f"producer ID {old_ids['same']} is still in use" in proxy.log
    assert COLLISION not in proxy.log


@pytest.mark.parametrize("topic_is_known", [True, False])
def test_an_idle_writer_leaves_its_old_id_to_a_direct_producer(lab, topic_is_known):
    cluster = lab.cluster
    topic = cluster.create_topic()
    with Connection(lab.proxy().address, "idle") as idle:
        write(idle, topic, b"before")
        old_id = last_producer_id(lab, topic)

        wipe(cluster)
        skip_producer_ids(cluster, old_id)
        assert new_producer_id(cluster) == old_id
        topic = cluster.create_topic(name=topic if topic_is_known else None)
        with Connection(cluster.direct) as direct:
            if topic_is_known:
                write(direct, topic, b"first", producer_id=old_id, epoch=0, sequence=0)
            write(idle, topic, b"proxied")
            sequence = int(topic_is_known)
            write(direct, topic, b"direct", producer_id=old_id, epoch=0, sequence=sequence)

    assert lab.log(topic).values[-2:] == [b"proxied", b"direct"]


@pytest.mark.parametrize("timestamps", ["CreateTime", "LogAppendTime"])
@pytest.mark.parametrize("collides", [True, False])
def test_a_first_batch_that_the_broker_takes_for_a_repeat_goes_again(lab, timestamps, collides):
    """The direct producer has its ID from before a wipe, as another instance might."""
    topic = lab.cluster.create_topic(configs={"message.timestamp.type": timestamps})
    proxy = lab.proxy()
    taken = new_producer_id(lab.cluster)
    with Connection(lab.cluster.direct) as direct, Connection(proxy.address) as proxied:
        write(direct, topic, b"direct", producer_id=taken + collides, epoch=0, sequence=0)
        offsets = [write(proxied, topic, value) for value in (b"a", b"b")]

    assert lab.log(topic).values == [b"direct", b"a", b"b"]
    assert offsets == [1, 2]
    assert (COLLISION in proxy.log) == collides


@pytest.mark.parametrize("intruder", [{"epoch": 0, "sequence": 1}, {"epoch": 1, "sequence": 0}])
def test_a_writer_leaves_an_id_that_a_direct_producer_begins_to_use(lab, intruder):
    topic = lab.cluster.create_topic()
    with Connection(lab.cluster.direct) as direct, Connection(lab.proxy().address) as proxied:
        write(proxied, topic, b"a")
        shared = last_producer_id(lab, topic)
        write(direct, topic, b"direct", producer_id=shared, **intruder)
        write(proxied, topic, b"b")

    assert lab.log(topic).values == [b"a", b"direct", b"b"]
    assert last_producer_id(lab, topic) != shared


def test_a_writer_takes_a_new_id_when_its_topic_is_made_again(lab):
    topic = lab.cluster.create_topic()
    with Connection(lab.proxy().address) as proxied:
        write(proxied, topic, b"before")
        old_id = last_producer_id(lab, topic)
        lab.cluster.recreate_topic(topic)
        for value in (b"a", b"b", b"c"):
            write(proxied, topic, value)

    assert lab.log(topic).values == [b"a", b"b", b"c"]
    assert last_producer_id(lab, topic) != old_id


def test_a_batch_in_the_journal_survives_a_wipe_while_the_proxy_is_down(lab):
    cluster, proxy = lab.cluster, lab.proxy()
    sender = Sender(cluster)
    with sender.unconfirmed(proxy.address, record := Record(b"open")):
        proxy.kill()
    old_id = last_producer_id(lab, sender.topic)

    wipe(cluster)
    cluster.create_topic(name=sender.topic)
    with Connection(cluster.direct) as direct:
        write(direct, sender.topic, b"direct", producer_id=old_id, epoch=0, sequence=0)
    proxy.start()
    assert proxy.recovered().batches == 1

    assert sender.produce(proxy.address, record).offset == 1
    assert lab.log(sender.topic).values == [b"direct", b"open"]
