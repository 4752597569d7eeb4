"""SIGTERM: the proxy takes nothing new, finishes what it has, and keeps what it cannot finish."""

import signal
import socket

import pytest

from rig import api
from rig.api import Error
from rig.records import Record
from rig.relay import Fault
from rig.sender import Sender
from rig.wait import wait_for
from rig.wire import Api, Connection

# Longer than the rig waits, so a proxy that exits has not merely run into it.
ENDLESS = {"proxy": {"drain.timeout": "1h", "request.timeout": "1h"}}


def refuses_connections(address):
    try:
        Connection(address).close()
    except ConnectionRefusedError:
        return True
    except ConnectionResetError:
        pass
    return False


def begin_drain(proxy):
    proxy.send_signal(signal.SIGTERM)
    proxy.wait_for_log("draining on SIGTERM")
    for address in (proxy.address, proxy.broker_address(1)):
        wait_for(f"{address} to close", lambda address=address: refuses_connections(address))


def test_a_drain_answers_what_was_read_and_leaves_nothing_to_resend(lab, cluster):
    proxy = lab.proxy(ENDLESS)
    sender = Sender(cluster)

    with sender.connect(proxy.address) as connection:
        with cluster.relay.stall_requests(sender.topic, Api.PRODUCE):
            # Corked, they arrive as one segment: the proxy has read all once it forwards one.
            connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            for value in (b"a", b"b", b"c"):
                sender.send(connection, Record(value))
            connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
            cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
            begin_drain(proxy)
        answers = [api.receive_produced(connection) for _ in range(3)]
        assert connection.is_closed_by_peer()

    assert proxy.wait() == 0
    assert [(each.error, each.offset) for each in answers] == [(Error.NONE, n) for n in range(3)]
    assert lab.log(sender.topic).values == [b"a", b"b", b"c"]
    proxy.start()
    assert proxy.recovered() == (0, 0, 3)


def test_a_drain_keeps_what_is_sent_without_acks_up_to_the_close(lab, cluster):
    proxy = lab.proxy(ENDLESS)
    sender = Sender(cluster)
    values = [b"%d" % number for number in range(500)]

    with (
        cluster.relay.stall_requests(sender.topic, Api.PRODUCE),
        sender.connect(proxy.address) as connection,
    ):
        sender.send(connection, Record(values[0]), acks=0)
        cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
        begin_drain(proxy)
        for value in values[1:]:
            sender.send(connection, Record(value), acks=0)

    assert proxy.wait() == 0
    assert lab.log(sender.topic).values == values


@pytest.mark.parametrize(
    ("drain_timeout", "second_signal", "reason"),
    [
        ("500ms", None, "drain.timeout has passed"),
        ("1h", signal.SIGTERM, "stopping at once on a second signal"),
        ("1h", signal.SIGINT, "stopping at once on a second signal"),
    ],
)
def test_a_drain_that_is_cut_short_leaves_its_batch_for_the_next_start(
    lab, cluster, drain_timeout, second_signal, reason
):
    proxy = lab.proxy({"proxy": {**ENDLESS["proxy"], "drain.timeout": drain_timeout}})
    sender = Sender(cluster)

    with cluster.relay.stall_requests(sender.topic, Api.PRODUCE):
        with sender.connect(proxy.address) as connection:
            sender.send(connection, Record(b"open"))
            cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
            begin_drain(proxy)
            if second_signal:
                proxy.send_signal(second_signal)
            assert proxy.wait() == 0
        # The stalled request dies with its link, so only a resend can store the record.
        cluster.relay.cut(sender.topic)
    assert reason in proxy.log
    assert sender.stored == 0

    proxy.start()

    assert proxy.recovered().batches == 1
    sender.wait_until_stored(1)
    assert sender.produce(proxy.address, Record(b"open")).offset == 0
    assert lab.log(sender.topic).values == [b"open"]
