"""Today's clients and Kafka's own tools work through the proxy, and never go round it."""

import pytest

from rig import artifacts
from rig.checker import judge
from rig.process import Server, run
from rig.producer import Workload
from rig.wait import wait_for
from rig.wire import Api

TOPICS = "org.apache.kafka.tools.TopicCommand"
GROUPS = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
CONSUMER = "org.apache.kafka.tools.consumer.ConsoleConsumer"
CONFIGS = "org.apache.kafka.tools.ConfigCommand"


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
    topic = cluster.create_topic()

    run([*artifacts.java_program("Transact"), bootstrap, topic, "commit:a", "abort:b", "commit:c"])

    assert kcat(bootstrap, f"-C -t {topic} -c 2 -X isolation.level=read_committed") == "a\nc\n"
    log = lab.log(topic)
    assert log.values == [b"a", b"b", b"c"]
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

    assert row[:6] == [group, topic, "0", "60", "100", "40"]
    assert cluster.relay.requests(joins_with, group) > 0


def test_kcat(lab, cluster, proxy, bootstrap):
    topic = cluster.create_topic()

    kcat(bootstrap, f"-P -t {topic} -z lz4", lines(range(1000)))

    assert f"broker 2 at {proxy.broker_address(2)}" in kcat(bootstrap, f"-L -t {topic}")
    assert kcat(bootstrap, f"-C -t {topic} -o -10 -e") == lines(range(990, 1000))
    assert kcat(bootstrap, f"-G {topic} -o beginning -c 1000 {topic}") == lines(range(1000))
    assert not lab.log(topic).sequence_breaks()


def test_topic_and_config_tools(cluster, tool):
    topic = "made-by-the-topic-tool"
    entity = f"--entity-type topics --entity-name {topic}"

    tool(TOPICS, f"--create --topic {topic} --partitions 2")
    cluster.wait_until_in_sync(topic)
    tool(CONFIGS, f"--alter {entity} --add-config retention.ms=123456789")
    tool(TOPICS, f"--alter --topic {topic} --partitions 4")
    assert "retention.ms=123456789" in tool(CONFIGS, f"--describe {entity}")
    assert "PartitionCount: 4" in tool(TOPICS, f"--describe --topic {topic}")
    assert "num.io.threads=4" in tool(CONFIGS, "--describe --all --broker 2")
    tool(TOPICS, f"--delete --topic {topic}")

    wait_for("the topic to go", lambda: not cluster.metadata(topic).topics[topic])


def test_kafka_streams(lab, cluster, bootstrap, tmp_path, request):
    words, counts = cluster.create_topic("words"), cluster.create_topic("counts")
    kcat(bootstrap, f"-P -t {words}", lines(["once"] * 30 + ["gate"] * 12))
    command = [*artifacts.java_program("CountValues"), bootstrap, words, counts, tmp_path / "state"]
    application = Server(command, tmp_path / "streams.log")
    request.addfinalizer(application.kill)

    def committed_counts():
        application.assert_running()
        output = kcat(bootstrap, f"-C -t {counts} -e -K = -X isolation.level=read_committed")
        latest = dict(line.split("=") for line in output.splitlines())
        return latest if sum(map(int, latest.values())) >= 42 else None

    assert wait_for("all words to be counted", committed_counts) == {"once": "30", "gate": "12"}
    assert all(batch.transactional for batch in lab.log(counts).batches)
