"""A slow side holds up the fast one, in place of filling the proxy's memory."""

import contextlib
import random
import socket
import threading
import time
from dataclasses import replace

import pytest

from rig import api, faults
from rig.producer import Workload
from rig.records import Batch, Record
from rig.relay import Fault
from rig.sender import Sender
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer

SMALL = {"proxy": {"memory.limit": "16MiB"}}
BATCH = Batch([Record(bytes(500_000))])
# Far more than the proxy's limit and all socket buffers together.
BATCHES = 160


def wait_until_still(progress):
    """Returns the value once it has stayed the same for twenty looks."""
    seen = []

    def is_still():
        seen.append(progress())
        return len(seen) > 20 and seen[-20] == seen[-1]

    wait_for("progress to stop", is_still)
    return seen[-1]


def fetch_request(topic):
    request = Writer().int32(-1).int32(0).int32(1).int32(1 << 20).int8(0).count(1).string(topic)
    return request.count(1).int32(0).int64(0).int32(1 << 20)


def test_a_stalled_broker_stops_its_producer_and_no_other(lab, cluster):
    proxy = lab.proxy(SMALL)
    topic = cluster.create_topic(replicas=[1])
    encoded, sent = BATCH.encode(), []

    def flood():
        for _ in range(BATCHES):
            api.send_produce(flooder, topic, encoded)
            sent.append(True)

    with Connection(proxy.address, topic) as flooder, Connection(proxy.address, "other") as other:
        sender = threading.Thread(target=flood)
        with cluster.relay.stall_requests(topic, Api.PRODUCE):
            sender.start()
            cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, topic)
            assert wait_until_still(lambda: len(sent)) < BATCHES / 2
            assert api.produce(other, cluster.create_topic(), BATCH).error == 0
        sender.join()
        assert [api.receive_produced(flooder).offset for _ in sent] == list(range(BATCHES))


def test_a_consumer_that_does_not_read_stops_only_its_own_fetches(lab, cluster):
    proxy = lab.proxy(SMALL)
    topic = cluster.create_topic(replicas=[1])
    with Connection(proxy.broker_address(1), topic) as idler:
        assert api.produce(idler, topic, BATCH).error == 0
        for _ in range(BATCHES):
            idler.send(Api.FETCH, 4, fetch_request(topic))
        wait_until_still(lambda: cluster.relay.requests(Api.FETCH, topic))
        # Had the proxy taken in all 80 MB of answers, there would be no memory for this one.
        with Connection(proxy.broker_address(1)) as other:
            assert len(api.fetch(other, topic, 0, 0)) == 1
        assert all(idler.receive().remaining > 500_000 for _ in range(BATCHES))


def test_a_frame_that_is_only_announced_takes_no_memory_from_others(lab, cluster):
    proxy = lab.proxy(SMALL)
    liars = [socket.create_connection(proxy.address) for _ in range(20)]
    for liar in liars:
        liar.sendall(Writer().int32(4_000_000).int32(0).data)
    with Connection(proxy.address) as honest:
        assert api.produce(honest, cluster.create_topic(), BATCH).error == 0
    assert "memory is short" not in proxy.log
    for liar in liars:
        liar.close()


def test_a_peer_that_stops_in_a_large_frame_is_let_go_when_memory_is_short(lab, cluster):
    proxy = lab.proxy({"proxy": {"memory.limit": "16MiB", "request.timeout": "1s"}})
    hoarders = [socket.create_connection(proxy.address) for _ in range(2)]
    for hoarder in hoarders:
        hoarder.sendall(Writer().int32(4_000_000).data + bytes(3_000_000))
    topic = cluster.create_topic()
    with Connection(proxy.address) as honest:
        assert api.produce(honest, topic, BATCH).error == 0
    proxy.wait_for_log("stopped in the middle of a request")
    for hoarder in hoarders:
        hoarder.close()


def test_peers_that_fill_the_pool_with_unfinished_frames_do_not_block_it_for_ever(lab, cluster):
    proxy = lab.proxy({"proxy": {"memory.limit": "8MiB"}})
    topic = cluster.create_topic()
    peers = [socket.create_connection(proxy.address) for _ in range(70)]
    for piece in (Writer().int32(900_000).data + bytes(1000), bytes(70_000)):
        for peer in peers:
            peer.sendall(piece)
        wait_until_still(lambda: 0)
    for peer in peers:
        peer.close()
    with Connection(proxy.address) as honest:
        assert api.produce(honest, topic, BATCH).error == 0


def test_a_small_request_cannot_inflate_into_more_records_than_memory_holds(lab, cluster):
    proxy = lab.proxy(SMALL)
    topic = cluster.create_topic()
    with Connection(proxy.address) as connection:
        bomb, modest = (Batch([Record(b"")] * n, codec="gzip") for n in (60_000, 40_000))
        assert api.produce(connection, topic, bomb).error == api.Error.MESSAGE_TOO_LARGE
        assert api.produce(connection, topic, modest).error == 0
    assert "more records than memory.limit allows" in proxy.log


def test_a_stalled_client_cannot_take_all_memory_through_new_connections(lab, cluster):
    proxy = lab.proxy(SMALL)
    topic, encoded = cluster.create_topic(), BATCH.encode()
    with cluster.relay.stall_requests(topic, Api.PRODUCE):
        for _ in range(30):
            with Connection(proxy.address, topic) as connection:
                api.send_produce(connection, topic, encoded)
        proxy.wait_for_log("open writes fill the proxy's memory")
        with Connection(proxy.address, "other") as other:
            assert api.produce(other, cluster.create_topic(), BATCH).error == 0


def test_small_answers_that_are_not_read_count_too(lab):
    proxy = lab.proxy({"proxy": {"memory.limit": "8MiB", "request.timeout": "1s"}})
    idlers = [Connection(proxy.address) for _ in range(4)]

    def flood(idler):
        with contextlib.suppress(OSError):
            while True:
                api.send_produce(idler, "!" * 3000, b"")

    floods = [threading.Thread(target=flood, args=[idler]) for idler in idlers]
    for thread in floods:
        thread.start()
    proxy.wait_for_log("memory is short and it does not read its answers")
    proxy.kill()
    for thread, idler in zip(floods, idlers, strict=True):
        thread.join()
        idler.close()


def test_more_clients_than_the_tables_hold_survive_a_restart(lab, cluster):
    proxy = lab.proxy({"proxy": {"memory.limit": "8MiB"}})
    topic = cluster.create_topic()
    for number in range(900):
        with Connection(proxy.address, f"client-{number}") as connection:
            assert api.produce(connection, topic, Batch([Record(b"one")])).error == 0
    proxy.restart()
    assert proxy.recovered().answered == 900


def test_large_answers_reach_a_slow_reader_whole_and_in_order(lab, cluster):
    proxy = lab.proxy(SMALL)
    topic = cluster.create_topic(replicas=[1])
    noise = random.Random(1).randbytes(900_000)
    with Connection(proxy.broker_address(1)) as reader:
        assert api.produce(reader, topic, Batch([Record(noise)])).error == 0
        reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        for _ in range(20):
            reader.send(Api.FETCH, 4, fetch_request(topic))
            api.send_produce(reader, topic, Batch([Record(b"between")]))
        for offset in range(1, 21):
            answer = reader.receive()
            assert noise in answer.raw(answer.remaining)
            assert api.receive_produced(reader).offset == offset


def test_a_broker_that_dies_in_a_large_answer_closes_only_that_connection(lab, cluster):
    proxy = lab.proxy(SMALL)
    topic = cluster.create_topic(replicas=[1])
    with Connection(proxy.broker_address(1), topic) as reader:
        assert api.produce(reader, topic, BATCH).error == 0
        for _ in range(BATCHES):
            reader.send(Api.FETCH, 4, fetch_request(topic))
        wait_until_still(lambda: cluster.relay.requests(Api.FETCH, topic))
        cluster.relay.cut(topic)
        with pytest.raises(ConnectionError):
            [reader.receive() for _ in range(BATCHES)]
    proxy.wait_for_log("its Fetch request failed")
    with Connection(proxy.broker_address(1)) as other:
        assert len(api.fetch(other, topic, 0, 0)) == 1


@pytest.mark.parametrize("client", ["librdkafka", pytest.param("sarama", marks=pytest.mark.long)])
def test_producers_give_up_connections_that_the_proxy_is_not_reading(
    lab, cluster, measured, client
):
    """Their closes wait behind the bytes that they could not send, where the proxy sees none."""
    proxy = lab.proxy()
    workload = Workload(count=60_000, size=1000, keys=0, request_timeout_ms=3000)

    def enlist(bootstrap, workload):
        topic = cluster.create_topic(client, replicas=[1])
        return lab.producer(client, bootstrap, workload, topic=topic, held=True)

    proxied = [enlist(proxy.address, workload) for _ in range(3)]
    control = enlist(cluster.relayed, replace(workload, count=1000))
    faults.send_undisturbed([*proxied, control], 0.001)

    with cluster.relay.stall_requests(api=Api.PRODUCE):
        for producer in [*proxied, control]:
            producer.release(workload.count)
        time.sleep(16)
    verdicts = [lab.verdict(producer) for producer in proxied]

    measured("duplicated of 180,000", [verdict.duplicated for verdict in verdicts])
    assert lab.verdict(control).duplicated > 0
    assert not any(verdict.lost or verdict.duplicated for verdict in verdicts)


@pytest.mark.parametrize("has_left", [True, False], ids=["left", "control: stayed"])
def test_no_success_leaves_for_a_client_whose_close_is_hidden(lab, cluster, has_left):
    """Only a record that has had no success takes a copy with a new timestamp for its retry."""
    proxy = lab.proxy(SMALL)
    sender = Sender(cluster)

    with sender.unconfirmed(proxy.address, Record(b"first")) as first:
        first.socket.settimeout(1.5)
        with pytest.raises(TimeoutError):
            [api.send_produce(first, sender.topic, BATCH) for _ in range(BATCHES)]
        stayer = None if has_left else first.socket.dup()
        first.close()
        second = sender.connect(proxy.address)
        sender.send(second, Record(b"first"))
    with second, stayer or contextlib.nullcontext():
        assert (api.receive_produced(second).offset == 0) == has_left
