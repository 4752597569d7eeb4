"""Today's clients and Kafka's own tools work through the proxy, and never go round it."""

import json

import pytest

from rig import artifacts
from rig.checker import judge
from rig.lab import on_each_routing
from rig.process import Server, run
from rig.producer import Workload
from rig.wait import wait_for
from rig.wire import Api

TOPICS = "org.apache.kafka.tools.TopicCommand"
GROUPS = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
CONSUMER = "org.apache.kafka.tools.consumer.ConsoleConsumer"
CONFIGS = "org.apache.kafka.tools.ConfigCommand"
TRANSACTIONS = "org.apache.kafka.tools.TransactionsCommand"
DELETE_RECORDS = "org.apache.kafka.tools.DeleteRecordsCommand"
OFFSETS = "org.apache.kafka.tools.GetOffsetShell"
pytestmark = on_each_routing


@pytest.fixture
def bootstrap(cluster, proxy):
    """The proxy's address. The test fails if another process connects to a broker."""
    # The only broker addresses that the proxy knows, and so could leak, lead to this relay.
    with cluster.relay.watch_for_strangers(proxy.pid) as strangers:
        yield str(proxy.address)
    assert strangers == []


@pytest.fixture
def tool(cluster, bootstrap):
    def run_tool(main_class, arguments):
        return cluster.tool(main_class, "--bootstrap-server", bootstrap, *arguments.split())

    return run_tool


def kcat(bootstrap, arguments, stdin=""):
    return run(["kcat", "-q", "-b", bootstrap, *arguments.split()], stdin=stdin)


def lines(values):
    return "".join(f"{value}\n" for value in values)


def test_idempotent_java_producer(lab, bootstrap):
    workload = Workload(count=5000, settings={"enable.idempotence": "true"})
    producer = lab.producer("java", bootstrap, workload).finish()

    log = lab.log(producer.topic)
    verdict = judge(log, producer)
    assert verdict.is_exactly_once, verdict
    assert verdict.stored == verdict.acknowledged == workload.count
    assert not log.sequence_breaks()


def test_transactional_java_producer(lab, cluster, bootstrap):
    topic = cluster.create_topic(partitions=3)
    assert len({cluster.leader(topic, partition) for partition in range(3)}) == 3

    run([*artifacts.java_program("Transact"), bootstrap, topic, "commit:a", "abort:b", "commit:c"])

    visible = kcat(bootstrap, f"-C -t {topic} -c 6 -X isolation.level=read_committed")
    assert sorted(visible.split()) == list("aaaccc")
    log = lab.log(topic)
    assert log.values == [b"a", b"b", b"c"] * 3
    assert all(batch.transactional for batch in log.batches)


@pytest.mark.parametrize(
    ("protocol", "joins_with"),
    [("classic", Api.JOIN_GROUP), ("consumer", Api.CONSUMER_GROUP_HEARTBEAT)],
    ids=["classic", "consumer"],
)
def test_java_consumer_group_and_the_group_tool(cluster, bootstrap, tool, protocol, joins_with):
    topic = group = cluster.create_topic()
    kcat(bootstrap, f"-P -t {topic}", lines(range(100)))
    options = (
        f"--topic {topic} --group {group} --from-beginning"
        f" --command-property group.protocol={protocol} --command-property client.id={group}"
    )

    assert tool(CONSUMER, f"{options} --max-messages 60") == lines(range(60))
    row = tool(GROUPS, f"--describe --group {group}").strip().splitlines()[-1].split()
    assert tool(CONSUMER, f"{options} --max-messages 40") == lines(range(60, 100))
    assert group in tool(GROUPS, "--list").split()
    tool(GROUPS, f"--reset-offsets --group {group} --topic {topic} --to-offset 7 --execute")
    assert cluster.committed(group, topic) == 7
    tool(GROUPS, f"--delete --group {group}")

    assert cluster.committed(group, topic) == -1
    assert row[:6] == [group, topic, "0", "60", "100", "40"]
    assert cluster.relay.requests(joins_with, group) > 0


def test_kcat(lab, cluster, proxy, bootstrap, routing):
    topic, broker = cluster.create_topic(), 0 if routing == "single" else 2

    kcat(bootstrap, f"-P -t {topic} -z lz4", lines(range(1000)))

    assert f"broker {broker} at {proxy.broker_address(broker)}" in kcat(bootstrap, f"-L -t {topic}")
    assert kcat(bootstrap, f"-C -t {topic} -o -10 -e") == lines(range(990, 1000))
    assert kcat(bootstrap, f"-G {topic} -o beginning -c 1000 {topic}") == lines(range(1000))
    assert not lab.log(topic).sequence_breaks()


def test_topic_and_config_tools(cluster, tool, routing):
    topic = f"made-by-the-topic-tool-{routing}"
    entity = f"--entity-type topics --entity-name {topic}"

    tool(TOPICS, f"--create --topic {topic} --partitions 2 --config min.insync.replicas=2")
    cluster.wait_until_in_sync(topic)
    tool(CONFIGS, f"--alter {entity} --add-config retention.ms=123456789")
    tool(TOPICS, f"--alter --topic {topic} --partitions 4")
    assert "retention.ms=123456789" in tool(CONFIGS, f"--describe {entity}")
    assert "PartitionCount: 4" in tool(TOPICS, f"--describe --topic {topic}")
    cluster.wait_until_in_sync(topic)
    assert tool(TOPICS, f"--describe --topic {topic} --under-min-isr-partitions") == ""
    if routing == "ports":
        assert "num.io.threads=4" in tool(CONFIGS, "--describe --all --broker 2")
    tool(TOPICS, f"--delete --topic {topic}")

    wait_for("the topic to go", lambda: not cluster.metadata(topic).topics[topic])


def test_tools_that_ask_each_leader_or_coordinator(cluster, bootstrap, tool, tmp_path):
    topic = cluster.create_topic(partitions=3)
    run([*artifacts.java_program("Transact"), bootstrap, topic, "commit:a", "commit:b"])
    cuts = [{"topic": topic, "partition": index, "offset": index} for index in range(3)]
    (tmp_path / "cuts").write_text(json.dumps({"partitions": cuts, "version": 1}))

    assert topic in tool(TRANSACTIONS, "list").split()
    described = tool(TRANSACTIONS, f"describe --transactional-id {topic}").splitlines()[-1].split()
    producers = tool(TRANSACTIONS, f"describe-producers --topic {topic} --partition 2")
    tool(DELETE_RECORDS, f"--offset-json-file {tmp_path / 'cuts'}")
    starts = tool(OFFSETS, f"--topic {topic} --time earliest")

    assert producers.splitlines()[-1].split()[0] == described[2]
    assert starts.split() == [f"{topic}:{index}:{index}" for index in range(3)]


@pytest.mark.parametrize("protocol", ["classic", pytest.param("streams", marks=pytest.mark.long)])
def test_kafka_streams(lab, cluster, bootstrap, tmp_path, request, protocol):
    words, counts = (cluster.create_topic(name, partitions=3) for name in ("words", "counts"))
    kcat(bootstrap, f"-P -t {words}", lines(["once"] * 30 + ["gate"] * 12))
    command = [*artifacts.java_program("CountValues"), bootstrap, words, counts, tmp_path / "state"]
    application = Server([*command, protocol], tmp_path / "streams.log")
    request.addfinalizer(application.kill)

    def committed_counts():
        application.assert_running()
        output = kcat(bootstrap, f"-C -t {counts} -e -K = -X isolation.level=read_committed")
        latest = dict(line.split("=") for line in output.splitlines())
        return latest if sum(map(int, latest.values())) >= 42 else None

    assert wait_for("all words to be counted", committed_counts) == {"once": "30", "gate": "12"}
    assert all(batch.transactional for batch in lab.log(counts).batches)
