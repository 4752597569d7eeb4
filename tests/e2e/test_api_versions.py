"""ApiVersions answers lead each client to its best format."""

from rig import api
from rig.api import Error
from rig.producer import Workload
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
