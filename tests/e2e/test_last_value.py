"""A copy with a new timestamp is no retry once another writer has changed its key."""

import socket

import pytest

from rig import api
from rig.records import Batch, Record, fine_timestamp
from rig.sender import Sender
from rig.wire import Connection


def change(value, key=b"k"):
    return Record(value, key)


def send_unanswered(proxy, sender, *records):
    with sender.unconfirmed(proxy.address, *records) as connection:
        connection.socket.shutdown(socket.SHUT_WR)
        assert connection.is_closed_by_peer()
    sender.wait_until_stored(len(records))


def write_as_another(lab, proxy, route, topic, batch, client_id="another"):
    address = proxy.address
    if route == "direct":
        address = api.metadata(lab.cluster.direct, topic).leader(topic)
    with Connection(address, client_id) as connection:
        assert api.produce(connection, topic, batch).error == 0


@pytest.mark.parametrize("route", ["proxied", "direct"])
@pytest.mark.parametrize(
    ("between", "expected"),
    [
        pytest.param(change(b"off"), [b"on", b"off", b"on"], id="another value"),
        pytest.param(change(None), [b"on", None, b"on"], id="a tombstone"),
        pytest.param(change(b"off", key=b"j"), [b"on", b"off"], id="control: another key"),
        pytest.param(change(b"on"), [b"on", b"on"], id="control: the same value"),
    ],
)
def test_on_off_on_from_two_writers(lab, cluster, proxy, route, between, expected):
    sender = Sender(cluster)

    send_unanswered(proxy, sender, change(b"on"))
    write_as_another(lab, proxy, route, sender.topic, Batch([between]))
    answer = sender.produce(proxy.address, change(b"on"))

    log = lab.log(sender.topic)
    assert log.values == expected
    assert log.records[answer.offset].value == b"on"


def test_the_other_value_is_written_while_the_proxy_is_down(lab, cluster, proxy):
    sender = Sender(cluster)

    with sender.unconfirmed(proxy.address, change(b"on"), change(b"kept", key=b"j")):
        proxy.kill()
    sender.wait_until_stored(2)
    write_as_another(lab, proxy, "direct", sender.topic, Batch([change(b"off")]))
    proxy.start()
    sender.produce(proxy.address, change(b"on"), change(b"kept", key=b"j"))

    assert lab.log(sender.topic).values == [b"on", b"kept", b"off", b"on"]


def test_the_other_value_lies_behind_megabytes_of_other_keys(lab, cluster, proxy):
    sender = Sender(cluster)
    filler = Batch([change(bytes(1000), key=b"%d" % n) for n in range(600)])

    send_unanswered(proxy, sender, change(b"on"), change(b"kept", key=b"j"))
    for batch in [filler] * 5 + [Batch([change(b"off")], codec="zstd")] + [filler] * 5:
        write_as_another(lab, proxy, "direct", sender.topic, batch)
    sender.produce(proxy.address, change(b"on"), change(b"kept", key=b"j"))

    values = [value for value in lab.log(sender.topic).values if len(value) < 1000]
    assert values == [b"on", b"kept", b"off", b"on"]


@pytest.mark.parametrize(
    ("route", "key", "copies"),
    [("proxied", b"k", 2), ("proxied", b"j", 1), ("direct", b"k", 2), ("direct", b"j", 2)],
)
def test_without_the_right_to_read_only_the_proxys_own_clients_are_known(
    secured, route, key, copies
):
    cluster = secured.cluster
    proxy = secured.gate(config={"cluster": secured.login("writer"), "proxy": {"threads": 4}})
    sender = Sender(cluster)

    send_unanswered(proxy, sender, change(b"on"))
    # Their names put some of them on other threads.
    for number in range(8):
        batch = Batch([change(b"off", key if number == 5 else b"other")])
        write_as_another(secured, proxy, route, sender.topic, batch, f"another-{number}")
    sender.produce(proxy.address, change(b"on"))

    assert secured.log(sender.topic).values.count(b"on") == copies
    assert "lacks the ACL Read" in proxy.log


@pytest.mark.parametrize("key", [None, b"k"])
def test_the_topic_is_made_again_before_the_retry(lab, cluster, proxy, key):
    sender = Sender(cluster)
    record = Record(b"on", key, timestamp=fine_timestamp())

    with sender.connect(proxy.address) as second:
        sender.send(second, Record(b"keeps the connection warm"))
        api.receive_produced(second)
        send_unanswered(proxy, sender, record)
        cluster.recreate_topic(sender.topic)
        sender.send(second, record)
        assert api.receive_produced(second).offset == 0

    assert lab.log(sender.topic).values == [b"on"]
