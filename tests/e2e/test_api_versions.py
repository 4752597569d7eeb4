"""ApiVersions answers lead each client to its best format, and the proxy to a broker's versions."""

import pytest

from rig import api, old_api
from rig.api import Error
from rig.producer import Workload
from rig.records import Batch, Record
from rig.wire import Api, Connection, Writer

TRANSLATED = [
    Api.PRODUCE,
    Api.FETCH,
    Api.LIST_OFFSETS,
    Api.OFFSET_COMMIT,
    Api.OFFSET_FETCH,
    Api.JOIN_GROUP,
    Api.CREATE_TOPICS,
    Api.DELETE_TOPICS,
    Api.OFFSET_FOR_LEADER_EPOCH,
    Api.DESCRIBE_CONFIGS,
]


def test_the_translated_apis_are_offered_from_version_0(cluster, proxy):
    offered, direct = api.api_versions(proxy.address), api.api_versions(cluster.direct)

    assert {key: offered[key].start for key in TRANSLATED} == dict.fromkeys(TRANSLATED, 0)
    assert direct[Api.FETCH].start > 0


def test_a_client_newer_than_the_proxy_is_told_which_version_to_ask_in(proxy):
    newest = api.api_versions(proxy.address)[Api.API_VERSIONS][-1]
    greeting = Writer(flexible=True).string("rig").string("1").tags()

    with Connection(proxy.address) as connection:
        refusal = connection.call(Api.API_VERSIONS, 99, Writer(flexible=True).raw(b"unknowable"))
        assert connection.call(Api.API_VERSIONS, newest, greeting).int16() == Error.NONE

    refusal.flexible = False
    assert refusal.int16() == Error.UNSUPPORTED_VERSION
    ranges = refusal.array(lambda: (refusal.int16(), refusal.int16(), refusal.int16()))
    assert (Api.API_VERSIONS, 0, newest) in ranges
    assert not refusal.remaining


def test_the_probe_of_kafka_python_is_answered_and_leads_it_to_format_2(lab, proxy):
    with Connection(proxy.address) as connection:
        connection.send(Api.API_VERSIONS, 0, Writer())
        connection.send(Api.METADATA, 0, Writer().count(0))
        assert connection.receive().int16() == Error.NONE
        assert api.read_brokers(connection.receive(), with_rack=False)

    producer = lab.producer("kafka-python", proxy.address, Workload(count=1, headers=True))

    assert lab.log(producer.finish().topic).records[0].headers == ((b"index", b"0"),)


def features_at(address, version):
    """The supported and the finalized features, as they are on the wire."""
    with Connection(address) as connection:
        greeting = Writer(flexible=True).string("rig").string("1").tags()
        answer = connection.call(Api.API_VERSIONS, version, greeting)
    api.check(answer.int16())
    answer.array(lambda: answer.raw(7))
    answer.int32()  # throttle time
    tags = answer.tags()
    assert not answer.remaining
    return tags[0], tags[2]


def test_a_client_gets_the_features_that_a_broker_gives_at_its_version(cluster, proxy, measured):
    direct = {version: features_at(cluster.direct, version) for version in (3, 4)}
    proxied = {version: features_at(proxy.address, version) for version in (3, 4)}

    measured("features at v4", f"{proxied[4][0][0] - 1} of {direct[4][0][0] - 1}")
    assert direct[3] != direct[4]
    assert proxied == direct


@pytest.mark.long
def test_a_broker_without_apiversions_4_is_asked_in_3(older_lab):
    lab = older_lab("2.8.2")
    with lab.cluster.relay.offer({}) as sent, Connection(lab.proxy().address) as connection:
        assert api.produce(connection, lab.cluster.create_topic(), Batch([Record(b"x")])).error == 0
    assert {(Api.API_VERSIONS, 3), (Api.API_VERSIONS, 4)} <= sent


# No range has a version that the proxy prefers.
OFFERS = {
    "newer": {
        Api.METADATA: range(12, 20),
        Api.INIT_PRODUCER_ID: range(4, 6),
        Api.FIND_COORDINATOR: range(3, 7),
        Api.FETCH: range(12, 19),
        Api.LIST_OFFSETS: range(7, 10),
        Api.OFFSET_COMMIT: range(8, 10),
        Api.OFFSET_FETCH: range(6, 10),
        Api.JOIN_GROUP: range(3, 10),
    },
    "older": {
        Api.METADATA: range(8),
        Api.INIT_PRODUCER_ID: range(1),
        Api.FIND_COORDINATOR: range(1),
        Api.FETCH: range(7),
    },
}


@pytest.mark.parametrize("offer", OFFERS)
def test_the_proxy_sends_only_versions_that_the_broker_offers(lab, cluster, measured, offer):
    ranges = OFFERS[offer]
    topic = group = cluster.create_topic(replicas=[1])
    coordinator = cluster.coordinator(group).id

    with cluster.relay.offer(ranges) as sent:
        proxy = lab.proxy()
        with Connection(proxy.broker_address(1)) as connection:
            for value in (b"first", b"second"):
                api.check(api.produce(connection, topic, Batch([Record(value)])).error)
            fetched = old_api.fetch(connection, 2, topic, {0: 1})[0]
            assert [record.value for record in fetched.records] == [b"second"]
            assert old_api.list_offsets(connection, topic, old_api.LATEST) == (0, [2])
            assert old_api.commit_offset(connection, 0, group, topic, 1) == 0
            assert old_api.fetch_offset(connection, 0, group, topic).offset == 1
        with Connection(proxy.broker_address(coordinator)) as connection:
            assert old_api.join_group(connection, 0, group).generation > 0

    refused = {(key, version) for key, version in sent if version not in ranges.get(key, [version])}
    measured("versions sent and not offered", len(refused))
    assert {key for key, _ in sent} >= ranges.keys()
    assert not refused


def test_a_broker_with_no_version_in_common_is_named(lab, cluster):
    with cluster.relay.offer({Api.METADATA: range(40, 42)}) as sent:
        proxy = lab.proxy(start=False)
        proxy.start(wait_for=r"cannot reach Kafka|\bready$")
    assert "no version in common with oncegate: it offers Metadata v40 to v41" in proxy.log
    assert Api.METADATA not in {key for key, _ in sent}


def test_a_request_is_not_sent_without_a_field_that_it_needs(lab, cluster):
    topic = group = cluster.create_topic()
    coordinator = cluster.coordinator(group).id

    with cluster.relay.offer({Api.OFFSET_FETCH: range(1, 7)}) as sent:
        proxy = lab.proxy(
            {f"group {group}": {"commit": "transaction", "listener": "main", "outputs": topic}}
        )
        with Connection(proxy.broker_address(coordinator)) as connection:
            assert old_api.fetch_offset(connection, 1, "unlinked", topic).error == 0
            with pytest.raises(ConnectionError):
                old_api.fetch_offset(connection, 1, group, topic)
    assert 'OffsetFetch v6, lacks the field "require_stable" of v7' in proxy.log
    assert {version for key, version in sent if key == Api.OFFSET_FETCH} == {1}


@pytest.mark.long
def test_a_login_uses_the_version_that_the_broker_offers(secured):
    with secured.cluster.relay.offer({Api.SASL_AUTHENTICATE: range(2, 3)}) as sent:
        secured.gate()
    assert {version for key, version in sent if key == Api.SASL_AUTHENTICATE} == {2}
