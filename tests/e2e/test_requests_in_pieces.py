"""Large requests that come in pieces, which the proxy checks and hashes while it waits."""

import random
import time

import pytest

from rig import api
from rig.admin import Admin, watched
from rig.api import Error
from rig.proxy import LISTENER
from rig.records import Batch, Record, fine_timestamp
from rig.relay import Fault
from rig.wait import wait_for

PIECE = 50_000
FINGERPRINT_SIZE = 80  # with its place in the index


class InPieces:
    """Stands in for a connection's socket. `before_last` runs while the last piece is missing."""

    def __init__(self, socket, before_last=lambda: None):
        self._socket, self._before_last = socket, before_last

    def __getattr__(self, name):
        return getattr(self._socket, name)

    def sendall(self, data):
        pieces = [data[at : at + PIECE] for at in range(0, len(data), PIECE)]
        for piece in pieces[:-1]:
            self._socket.sendall(piece)
            time.sleep(0.005)
        self._before_last()
        self._socket.sendall(pieces[-1])


def records(seed, count=1500):
    make, stamp = random.Random(seed), fine_timestamp()
    return [Record(make.randbytes(make.randrange(200, 900)), timestamp=stamp) for _ in range(count)]


def producing(address, topic):
    """Only a connection that has written before is known to be a producer's."""
    connection = api.connect_to_leader(address, topic, client_id=topic)
    first = Record(random.randbytes(8), timestamp=fine_timestamp())
    assert api.produce(connection, topic, Batch([first])).error == Error.NONE
    return connection


def large_values(lab, topic):
    return [value for value in lab.log(topic).values if len(value) > 8]


@pytest.mark.parametrize(("dedup", "copies"), [("on", 1), ("observe", 2)])
def test_a_retry_at_once_matches_its_original_in_pieces(lab, cluster, dedup, copies):
    proxy = lab.proxy({LISTENER: {"dedup": dedup}}, relayed=True)
    topic, sent = cluster.create_topic(), records(1)

    with producing(proxy.address, topic) as connection:
        connection.socket = InPieces(connection.socket)
        proxy.relay.drop_answer(Fault.DROP_AND_RESET, topic)
        with pytest.raises(ConnectionError):
            api.produce(connection, topic, Batch(sent))
    with api.connect_to_leader(proxy.address, topic, client_id=topic) as connection:
        assert api.produce(connection, topic, Batch(sent)).error == Error.NONE

    assert large_values(lab, topic) == [record.value for record in sent] * copies


def test_a_damaged_piece_is_refused_and_the_next_requests_are_stored(lab, cluster):
    proxy, topic = lab.proxy(), cluster.create_topic()
    damaged, later = bytearray(Batch(records(1)).encode()), [records(2), records(3)]
    damaged[PIECE] ^= 1

    with producing(proxy.address, topic) as connection:
        connection.socket = InPieces(connection.socket)
        for batch in (bytes(damaged), *map(Batch, later)):
            api.send_produce(connection, topic, batch)
        errors = [api.receive_produced(connection).error for _ in range(3)]

    assert errors == [Error.CORRUPT_MESSAGE, Error.NONE, Error.NONE]
    assert large_values(lab, topic) == [record.value for sent in later for record in sent]


def test_a_client_that_pauses_in_a_request_has_it_stored(lab, cluster):
    """The proxy gives back what it has prepared for a slow peer, and begins anew at the end."""
    proxy, topic, sent = lab.proxy(), cluster.create_topic(), records(1)

    with producing(proxy.address, topic) as connection:
        connection.socket = InPieces(connection.socket, lambda: time.sleep(1))
        assert api.produce(connection, topic, Batch(sent)).error == Error.NONE

    assert large_values(lab, topic) == [record.value for record in sent]


def test_fingerprints_are_made_early_and_freed_if_the_client_leaves(lab, cluster):
    proxy, topic = lab.proxy(watched()), cluster.create_topic()
    admin, sent = Admin(proxy), records(1)
    batch = Batch(sent).encode()

    def memory():
        return admin.metrics()("memory_used_bytes", pool="requests")

    def leave():
        raise ConnectionAbortedError(memory())

    def holds_fingerprints():
        """On a busy machine an attempt can be too slow to get any."""
        with producing(proxy.address, topic) as connection:
            connection.socket = InPieces(connection.socket, leave)
            with pytest.raises(ConnectionAbortedError) as left:
                api.send_produce(connection, topic, batch)
        wait_for("free memory", lambda: memory() == 0)
        return left.value.args[0] >= len(batch) + len(sent) * FINGERPRINT_SIZE

    wait_for("early fingerprints", holds_fingerprints)
    assert large_values(lab, topic) == []
