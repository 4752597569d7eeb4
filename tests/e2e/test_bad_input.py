"""Bad input costs its own connection or partition, says why, and harms nobody else."""

import random
import ssl

import pytest

from rig import api
from rig.records import Batch, Record
from rig.wire import Api, Connection, Writer


def frame(key, version, body=b""):
    return Writer().blob(bytes(Writer().int16(key).int16(version).int32(1).string("x").data) + body)


def tls_greeting():
    outgoing = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="x")
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    return outgoing.read()


BAD_STARTS = {
    "speaks HTTP": b"GET /metrics HTTP/1.1\r\n\r\n",
    "speaks TLS": tls_greeting(),
    "negative length -2": Writer().int32(-2).data,
    "frame of 200000000 bytes is over the limit": Writer().int32(200_000_000).data,
    "malformed request header": Writer().blob(b"\0\3\0").data,
    "unsupported API key 999": frame(999, 0).data,
    "unsupported API key 38": frame(38, 1).data,
    "unsupported version 19 of Fetch": frame(Api.FETCH, 19).data,
    "asks for SASL": frame(17, 1).data,
    "malformed Produce v3 request at byte 19": frame(
        Api.PRODUCE, 3, b"\xff\xff\0\1\0\0\0\0\1"
    ).data,
    "malformed Metadata v1 request": frame(Api.METADATA, 1, b"\x7f\0\0\0").data,
}


def test_a_bad_start_closes_its_connection_with_one_line(lab, cluster, proxy):
    topic = cluster.create_topic()
    with Connection(proxy.address) as bystander:
        for count, (cause, data) in enumerate(BAD_STARTS.items(), start=1):
            with Connection(proxy.address) as guilty:
                guilty.socket.sendall(data)
                assert guilty.is_closed_by_peer(), cause
            lines = [line for line in proxy.log.splitlines() if "closing connection" in line]
            assert len(lines) == count
            assert cause in lines[-1]
            assert api.produce(bystander, topic, Batch([Record(b"fine")])).error == 0


def test_requests_before_a_bad_one_are_stored_and_answered(lab, cluster, proxy):
    topic = cluster.create_topic()
    with Connection(proxy.address) as connection:
        api.send_produce(connection, topic, Batch([Record(b"before")]))
        connection.socket.sendall(frame(999, 0).data + b"and more")
        assert api.receive_produced(connection).error == 0
        assert connection.is_closed_by_peer()
    assert lab.log(topic).values == [b"before"]


def test_a_bad_batch_fails_only_its_partition(lab, cluster):
    proxy = lab.proxy({"proxy": {"batch.max.bytes": "1MiB"}})
    good = Batch([Record(b"good")]).encode()
    bad = {
        good[:-1] + b"?": api.Error.CORRUPT_MESSAGE,
        good[:-1]: api.Error.INVALID_RECORD,
        good + good: api.Error.INVALID_RECORD,
        b"": api.Error.INVALID_RECORD,
        Batch([Record(b"x")], transactional=True).encode(): api.Error.INVALID_RECORD,
    }
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        bad[Batch([Record(bytes(2 << 20))], codec).encode()] = api.Error.MESSAGE_TOO_LARGE
    topic = cluster.create_topic(partitions=2)

    with Connection(proxy.address) as connection:
        for batch, error in bad.items():
            request = Writer().string(None).int16(-1).int32(1000).count(1).string(topic).count(2)
            answer = connection.call(
                Api.PRODUCE, 3, request.int32(0).blob(batch).int32(1).blob(good)
            )
            answer.count(), answer.string()
            results = answer.array(lambda a=answer: (a.int32(), a.int16(), a.raw(16))[:2])
            assert results == [(0, error), (1, 0)]

    assert lab.log(topic).values == [b"good"] * len(bad)
    assert "CRC is wrong" in proxy.log
    assert "batch.max.bytes" in proxy.log


def test_a_clients_text_stays_on_its_line_in_the_log(lab, cluster, proxy):
    with Connection(proxy.address, client_id="a\nb\x1b[31m") as connection:
        assert api.produce(connection, "no\nsuch", Batch([Record(b"secret")])).error == 17
    assert r'"a\x0ab\x1b[31m": a write to no\x0asuch-0 failed' in proxy.log
    assert "secret" not in proxy.log


def test_random_damage_to_a_request_never_stops_the_proxy(lab, cluster, proxy):
    topic = cluster.create_topic()
    body = Writer().string(None).int16(1).int32(1000).count(1).string(topic).count(1).int32(0)
    request = frame(
        Api.PRODUCE, 3, body.blob(Batch([Record(b"v", b"k")], "lz4").encode()).data
    ).data
    chance = random.Random(1)
    for _ in range(300):
        damaged = bytearray(request)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        with Connection(proxy.address) as connection:
            connection.socket.sendall(damaged)
    with Connection(proxy.address) as connection:
        assert api.produce(connection, topic, Batch([Record(b"after")])).error == 0
    # Some damage names a topic that does not exist, which a drain would wait for.
    proxy.kill()


def test_connections_beyond_the_cap_are_refused(lab):
    proxy = lab.proxy({"proxy": {"max.connections": 1}})
    with Connection(proxy.address) as first, Connection(proxy.address) as second:
        assert second.is_closed_by_peer()
        assert first.call(Api.API_VERSIONS, 0, Writer()).int16() == 0
    assert "max.connections" in proxy.log


def test_a_broker_that_hangs_up_on_a_large_request_is_not_said_to_want_sasl(lab, cluster):
    limits = {"memory.limit": "1GiB", "request.max.bytes": "128MiB"}
    proxy = lab.proxy({"proxy": limits}, brokers=cluster.direct)
    over_the_brokers_limit = Writer().raw(bytes(101 << 20))

    with Connection(proxy.address) as connection:
        connection.send(Api.HEARTBEAT, 0, over_the_brokers_limit)
        assert connection.is_closed_by_peer()
    assert "SASL" not in proxy.log
    assert "check its socket.request.max.bytes" in proxy.log
