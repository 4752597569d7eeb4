"""A peer that stalls, trickles or reads slowly costs little, and the others are served meanwhile.

request.timeout is longer than any test waits, so that no peer is closed for that.
"""

import contextlib
import random
import socket
import ssl
import threading

import pytest

from rig import api, old_api
from rig.admin import Admin, watched
from rig.proxy import LISTENER
from rig.records import Batch, Record
from rig.relay import Fault
from rig.wait import PATIENCE, wait_for
from rig.wire import Api, Connection, Writer

LIMIT = 16 << 20
SMALL = {"memory.limit": "16MiB", "request.timeout": "10m"}
PEERS = 250
VALUE = random.Random(1).randbytes(500_000)
BATCH = Batch([Record(VALUE)])


def start_of_frame(length, sent):
    return bytes(Writer().int32(length).data) + bytes(sent)


STALLS = {
    "in the length": bytes(2),
    "in the header": start_of_frame(100, 6),
    "in a small frame": start_of_frame(60_000, 59_000),
    "early in a large frame": start_of_frame(4_000_000, 70_000),
    "at the last byte": start_of_frame(200_000, 199_999),
}


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack, pki):
    def connect(address, *, tls=False, client_id="rig", narrow=False):
        connection = stack.enter_context(Connection(address, client_id))
        if narrow:
            connection.close()
            connection.socket = narrow_socket(address)
        if tls:
            context = pki.client_context()
            connection.socket = context.wrap_socket(connection.socket, server_hostname=address.host)
        return connection

    return connect


def narrow_socket(address):
    """With loopback's usual segments and buffers, the kernel would take megabytes."""
    narrow = socket.socket()
    narrow.settimeout(PATIENCE)
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
    narrow.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    narrow.connect(address)
    return narrow


def small_proxy(lab, pki=None, **settings):
    """It has TLS if it is given the certificates."""
    tls = {"security.protocol": "SSL", "ssl.certificate.location": pki["server.pem"]} if pki else {}
    return lab.proxy(watched({"proxy": SMALL | settings, LISTENER: tls}))


def used(proxy, pool):
    return Admin(proxy).metrics()("memory_used_bytes", pool=pool)


def stall(peers, data):
    for peer in peers:
        peer.socket.setblocking(False)
        with contextlib.suppress(BlockingIOError, ssl.SSLWantWriteError):
            peer.socket.sendall(data)


@contextlib.contextmanager
def trickling(peers):
    over = threading.Event()

    def trickle():
        while not over.wait(0.1):
            for peer in peers:
                with contextlib.suppress(OSError):
                    peer.socket.send(b"\0")

    thread = threading.Thread(target=trickle)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def assert_is_served(connection, topic):
    assert connection.call(Api.METADATA, 1, Writer().count(0)).count() > 0
    for _ in range(3):
        produced = api.produce(connection, topic, BATCH)
        assert produced.error == 0
    assert api.fetch(connection, topic, 0, produced.offset)[0].records == BATCH.records
    converted = old_api.fetch(connection, 2, topic, {0: produced.offset})[0]
    assert converted.records[0].value == VALUE


# --- Requests ---


def test_a_broker_serves_a_client_beside_stalled_peers(cluster, connect):
    """The control. A broker allocates what a frame announces, so it is spared the large ones."""
    address, topic = cluster.brokers[1].direct, cluster.create_topic(replicas=[1])
    stall([connect(address) for _ in range(40)], STALLS["in the length"])
    assert api.produce(connect(address), topic, BATCH).error == 0


@pytest.mark.parametrize(
    ("where", "manner", "count"),
    [
        *((where, "stalled", PEERS) for where in STALLS),
        ("early in a large frame", "trickling", PEERS),
        ("early in a large frame", "TLS", 20),
        pytest.param("early in a large frame", "TLS", PEERS, marks=pytest.mark.long),
        pytest.param("in a small frame", "TLS", PEERS, marks=pytest.mark.long),
    ],
)
def test_a_client_is_served_beside_peers_that_stall(
    lab, cluster, pki, connect, where, manner, count
):
    tls = manner == "TLS"
    proxy, topic = small_proxy(lab, tls and pki), cluster.create_topic(replicas=[1])
    peers = [connect(proxy.address, tls=tls) for _ in range(count)]
    wait_for("the peers", lambda: Admin(proxy).metrics()("connections") == count)
    stall(peers, STALLS[where])
    wait_for("their bytes to be read", lambda: used(proxy, "requests") > 2 * count)

    with trickling(peers if manner == "trickling" else []):
        assert_is_served(connect(proxy.broker_address(1), tls=tls), topic)
        assert used(proxy, "requests") < LIMIT * 0.6
    proxy.kill()


@pytest.mark.parametrize(
    ("where", "count"), [("in the length", PEERS), ("early in a large frame", 10)]
)
def test_a_stalled_peer_costs_about_what_it_has_sent(lab, connect, measured, where, count):
    proxy, data = small_proxy(lab, **{"memory.limit": "256MiB"}), STALLS[where]
    stall([connect(proxy.address) for _ in range(count)], data)

    least, most = count * len(data), count * (len(data) * 1.3 + 64)
    try:
        wait_for("their buffers to shrink", lambda: least < used(proxy, "requests") < most)
    finally:
        measured(f"bytes for {len(data):,} sent", used(proxy, "requests") // count)
    assert Admin(proxy).metrics()("connections") == count


def test_a_peer_that_goes_on_after_a_stall_is_served(lab, cluster, connect):
    proxy, topic = small_proxy(lab), cluster.create_topic()
    request = Writer().int16(Api.PRODUCE).int16(7).int32(1).string("rig").string(None)
    api.one_partition(request.int16(-1).int32(30_000), topic, 0).blob(BATCH.encode())
    frame, peer = Writer().blob(bytes(request.data)).data, connect(proxy.address)

    for start, end in [(0, 100_000), (100_000, 300_000)]:
        peer.socket.sendall(frame[start:end])
        wait_for("its buffer to shrink", lambda end=end: end < used(proxy, "requests") < end * 1.3)
    peer.socket.sendall(frame[300_000:])

    assert not peer.is_closed_by_peer()
    assert lab.log(topic).values == [VALUE]


def test_peers_that_stay_silent_in_a_request_are_all_closed(lab, connect):
    proxy = small_proxy(lab, **{"request.timeout": "200ms"})
    idle, peers = connect(proxy.address), [connect(proxy.address) for _ in range(PEERS)]
    for peer in peers:
        peer.socket.sendall(STALLS["in the length"])

    assert all(peer.is_closed_by_peer() for peer in peers)
    assert "it has sent part of a request" in proxy.log
    assert idle.call(Api.API_VERSIONS, 0, Writer()).int16() == 0


def test_tls_states_count_against_the_limit(lab, pki, connect, measured):
    proxy, count = small_proxy(lab, pki, **{"memory.limit": "8MiB", "threads": 1}), 70
    before = Admin(proxy).metrics()
    for _ in range(count):
        api.check(connect(proxy.address, tls=True).call(Api.API_VERSIONS, 0, Writer()).int16())
    after = Admin(proxy).metrics()

    assert after("memory_limit_bytes") < before("memory_limit_bytes")
    assert after("memory_limit_bytes", pool="tables") == 2 << 20
    each = (after("connection_memory_bytes") - before("connection_memory_bytes")) // count
    measured("bytes for a TLS connection", each)
    assert each > 8000


# --- Answers ---


def fill(cluster, batches):
    topic = cluster.create_topic(replicas=[1])
    with Connection(cluster.brokers[1].direct) as connection:
        for _ in range(batches):
            api.check(api.produce(connection, topic, BATCH).error)
    return topic


def send_fetch(connection, topic, version=4, size=50 << 20):
    """Version 2 is converted, and version 4 is passed on."""
    request = Writer().int32(-1).int32(0).int32(1)
    if version == 4:
        request.int32(size).int8(0)
    connection.send(Api.FETCH, version, api.one_partition(request, topic, 0).int64(0).int32(size))


def values_in(answer):
    return answer.raw(answer.remaining).count(VALUE)


@pytest.mark.parametrize(
    ("version", "count"), [(4, 100), (2, 12)], ids=["as they are", "converted"]
)
def test_a_client_is_served_beside_peers_that_read_no_answers(
    lab, cluster, connect, version, count
):
    proxy, stored = small_proxy(lab), fill(cluster, 1)
    topic = cluster.create_topic(replicas=[1])
    for _ in range(count):
        peer = connect(proxy.broker_address(1), client_id=stored, narrow=True)
        for _ in range(2):
            send_fetch(peer, stored, version)
    wait_for("their fetches", lambda: cluster.relay.requests(Api.FETCH, stored) >= count)
    wait_for("answers to pile up", lambda: used(proxy, "answers") > LIMIT / 32)

    assert_is_served(connect(proxy.broker_address(1)), topic)
    assert used(proxy, "answers") < LIMIT * 0.3
    proxy.kill()


def assert_holds_up_nobody(proxy, slow, other, topic, measured):
    """`slow` has asked for all 24 batches, which are three times the pool for answers."""
    start = slow.socket.recv(4)
    measured("bytes kept for the slow one", used(proxy, "answers"))
    send_fetch(other, topic, size=5_100_000)
    assert values_in(other.receive()) == 10
    assert old_api.fetch(other, 2, topic, {0: 0})[0].records[0].value == VALUE

    with slow.socket.makefile("rb") as rest:
        assert rest.read(int.from_bytes(start, "big")).count(VALUE) == 24
    assert "memory is short" not in proxy.log


def test_a_slow_tls_consumer_holds_up_no_other(lab, cluster, pki, connect, measured):
    proxy, topic = small_proxy(lab, pki), fill(cluster, 24)
    slow, other = (connect(proxy.broker_address(1), tls=True, narrow=n) for n in (True, False))
    send_fetch(slow, topic)
    assert_holds_up_nobody(proxy, slow, other, topic, measured)


@pytest.mark.long
def test_nor_does_one_whose_broker_has_tls(secured, connect, measured):
    proxy, topic = secured.gate(config=watched({"proxy": SMALL})), fill(secured.cluster, 24)
    slow, other = (connect(proxy.broker_address(1), narrow=n) for n in (True, False))
    send_fetch(slow, topic)
    assert_holds_up_nobody(proxy, slow, other, topic, measured)


def test_a_large_answer_behind_another_waits_in_its_socket(lab, cluster, connect, measured):
    proxy, topic = small_proxy(lab, **{"answer.timeout": "4m"}), fill(cluster, 24)
    own = cluster.create_topic(replicas=[1])
    first, other = connect(proxy.broker_address(1), client_id=own), connect(proxy.broker_address(1))

    with cluster.relay.stall_answers(own, Api.PRODUCE):
        api.send_produce(first, own, Batch([Record(b"ahead")]))
        send_fetch(first, topic)
        cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, own)
        wait_for("the start of the large answer", lambda: used(proxy, "answers") > 1000)
        measured("bytes kept for it", used(proxy, "answers"))
        assert old_api.fetch(other, 2, topic, {0: 0})[0].records[0].value == VALUE

    assert api.receive_produced(first).error == 0
    assert values_in(first.receive()) == 24


def test_slow_consumers_of_converted_answers_leave_room_for_others(lab, cluster, connect, measured):
    proxy, topic = small_proxy(lab), cluster.create_topic(replicas=[1])
    other = connect(proxy.broker_address(1))
    for _ in range(30):
        api.check(api.produce(other, topic, Batch([Record(VALUE[:50_000])])).error)

    for _ in range(8):
        slow = connect(proxy.broker_address(1), narrow=True)
        send_fetch(slow, topic, version=2)
        assert not slow.is_closed_by_peer()

    assert old_api.fetch(other, 2, topic, {0: 0})[0].records
    measured("bytes kept for eight", used(proxy, "answers"))
    assert "memory is short" not in proxy.log
