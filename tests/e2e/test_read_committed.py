"""A listener with isolation.level = read_committed, beside a default one as the control."""

import pytest

from rig import api, old_api
from rig.proxy import LISTENER
from rig.records import Batch, Record
from rig.site import Site
from rig.transactions import Transactor
from rig.wire import Api, Writer

# Many fetches' worth for the consumers that are given SMALL_FETCH.
ABORTED = [b"aborted".ljust(100, b".")] * 2000
SMALL_FETCH = 2000
STABLE = [b"plain", b"committed", b"interleaved", b"after"]
UNSTABLE = [b"open", b"behind"]


@pytest.fixture
def strict(lab):
    return Site(lab, proxied=True, config={LISTENER: {"isolation.level": "read_committed"}})


class History:
    """Committed and aborted transactions, and then one that stays open."""

    def __init__(self, site):
        self.topic = site.topic()
        first, second = (Transactor(site.cluster, self.topic, name) for name in "ab")
        site.write(self.topic, [Batch([Record(b"plain")])])
        first.begin([b"committed"]).commit()
        first.begin(ABORTED)
        second.begin([b"interleaved"])
        first.abort()
        second.commit()
        second.begin(ABORTED).abort()
        second.begin([b"after"]).commit()
        self.stable_offset = site.list_offsets(self.topic, old_api.LATEST)[1][0]
        self.open = first.begin([b"open"])
        site.write(self.topic, [Batch([Record(b"behind")])])


def values(site, version, topic, **limits):
    return [record.value for record in site.read(version, topic, **limits)]


def latest_offsets(site, topic):
    with site.connect() as connection:
        from_v1 = api.end_offset(connection, topic, 0, replica=old_api.CONSUMER)
    return {*site.list_offsets(topic, old_api.LATEST)[1], from_v1}


def test_old_requests_get_only_what_is_committed(site, strict):
    history = History(site)
    topic = history.topic

    for version in range(4):
        for size in (SMALL_FETCH, old_api.PLENTY):
            limits = {"partition_bytes": size, "total_bytes": size}
            assert values(strict, version, topic, **limits) == STABLE
        everything = values(site, version, topic)
        assert sorted(everything) == sorted(STABLE + UNSTABLE + 2 * ABORTED)
    assert latest_offsets(strict, topic) == {history.stable_offset}
    assert latest_offsets(site, topic) == {history.stable_offset + len(UNSTABLE)}

    history.open.abort()
    assert values(strict, 0, topic) == [*STABLE, b"behind"]


def test_a_fetch_session_is_declined(site, strict):
    def open_session(side):
        request = Writer().int32(old_api.CONSUMER).int32(0).int32(1).int32(SMALL_FETCH).int8(0)
        api.one_partition(request.int32(0).int32(0), topic, 0)  # no session yet, and its epoch 0
        request.int64(0).int64(-1).int32(SMALL_FETCH).count(0)
        with side.connect() as connection:
            answer = connection.call(Api.FETCH, 7, request)
        answer.int32()  # throttle time
        api.check(answer.int16())
        return answer.int32()

    topic = site.topic()

    assert open_session(site) != 0
    assert open_session(strict) == 0


def test_real_consumers_get_only_what_is_committed(lab, site, strict):
    history = History(site)
    small = {"max.partition.fetch.bytes": str(SMALL_FETCH)}
    uncommitted = {"isolation.level": "read_uncommitted"}
    # kafka-python knows nothing of transactions or empty batches. Java asks for a fetch session.
    clients = [
        ("java-0.9", small),
        ("kafka-python-0.10", {}),
        ("kafka-python", {}),
        ("sarama", {}),
        ("librdkafka", small | uncommitted),
        ("librdkafka", small | {"isolation.level": "read_committed"}),
        ("java", small | uncommitted),
        ("java", small | {"isolation.level": "read_committed"}),
    ]
    consumers = [
        lab.consumer(client, strict.address, history.topic, settings, group=f"{history.topic}-{n}")
        for n, (client, settings) in enumerate(clients)
    ]
    control = lab.consumer("librdkafka", site.address, history.topic, uncommitted)

    def read_up_to(last):
        for consumer in consumers:
            consumer.wait_for(f"{last}", lambda each=consumer: last in each.values)
        return [consumer.values for consumer in consumers]

    control.wait_for("the end of the log", lambda: b"behind" in control.values)
    assert sorted(control.values) == sorted(STABLE + UNSTABLE + 2 * ABORTED)
    assert read_up_to(b"after") == [STABLE] * len(clients)
    history.open.abort()
    assert read_up_to(b"behind") == [[*STABLE, b"behind"]] * len(clients)
