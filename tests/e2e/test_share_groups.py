"""Kafka 4's share consumer reads through the proxy, or is told why it cannot."""

import pytest

from rig import artifacts
from rig.pipeline import Pipeline
from rig.pki import SNI_DOMAIN
from rig.proxy import LISTENER
from rig.sni import java_hosts_flag, sni_config
from rig.wire import Api

SHARE_CONSUMER = "org.apache.kafka.tools.consumer.ConsoleShareConsumer"
SHARE_GROUPS = "org.apache.kafka.tools.consumer.group.ShareGroupCommand"
CONFIGS = "org.apache.kafka.tools.ConfigCommand"


@pytest.fixture(autouse=True)
def _needs_kafka_4(cluster):
    if cluster.version != artifacts.NEWEST_KAFKA:
        pytest.skip("share groups came with Kafka 4")


@pytest.mark.parametrize("routing", ["ports", "sni"])
def test_a_share_consumer_reads_each_record_once(lab, cluster, pki, tmp_path, routing):
    def tool(main_class, arguments):
        common = f"--bootstrap-server {bootstrap} --command-config {properties} {arguments}"
        flag = java_hosts_flag(tmp_path, proxy.address)
        return cluster.tool(main_class, *common.split(), jvm_flags=[flag])

    pipeline = Pipeline(cluster, "shared", partitions=3)
    group, properties = pipeline.group, tmp_path / "client.properties"
    proxy = lab.proxy(sni_config(pki) if routing == "sni" else None)
    bootstrap, tls = proxy.address, ""
    if routing == "sni":
        bootstrap = f"broker-bootstrap.{SNI_DOMAIN}:{proxy.address.port}"
        tls = f"security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location={pki.ca}\n"
    properties.write_text(f"client.id={group}\n{tls}")
    consume = f"--topic {pipeline.input} --group {group} --max-messages 60"

    with cluster.relay.watch_for_strangers(proxy.pid) as strangers:
        tool(CONFIGS, f"--alter --group {group} --add-config share.auto.offset.reset=earliest")
        pipeline.feed(60)
        first = tool(SHARE_CONSUMER, consume)
        pipeline.feed(60)
        second = tool(SHARE_CONSUMER, consume)
        described = tool(SHARE_GROUPS, f"--describe --group {group}")

    assert sorted(map(int, (first + second).split())) == list(range(120))
    assert described.count(pipeline.input) == 3
    assert cluster.relay.requests(Api.SHARE_FETCH, group) > 0
    assert strangers == []


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"routing": "single"}, "use a listener with routing = ports or sni"),
        ({"isolation.level": "read_committed"}, "set the group's share.isolation.level"),
    ],
    ids=["single", "read_committed"],
)
def test_a_listener_that_cannot_serve_it_names_the_cure(lab, cluster, keys, cure):
    proxy, topic = lab.proxy({LISTENER: keys}), cluster.create_topic()
    program = artifacts.java(artifacts.broker_classpath(artifacts.NEWEST_KAFKA), SHARE_CONSUMER)
    arguments = f"--bootstrap-server {proxy.address} --topic {topic} --group {topic}"

    consumer = lab.server([*program, *arguments.split()], "share.log")

    consumer.wait_for_log(cure)
    proxy.wait_for_log(f"ShareGroupHeartbeat request is refused: .*{cure}")
