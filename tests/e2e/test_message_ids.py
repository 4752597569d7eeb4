"""message.id: a topic takes each ID once, whoever sends it."""

import contextlib
import re
import select
import struct
import subprocess
import time
from collections import Counter
from dataclasses import replace

import pytest

from rig import api
from rig.api import Error
from rig.pipeline import Outcome, Pipeline
from rig.producer import Workload
from rig.proxy import BINARY
from rig.records import Batch, Record, fine_timestamp
from rig.relay import Fault
from rig.secured import listener_sections, overrides
from rig.sender import Sender
from rig.wait import PATIENCE, wait_for
from rig.wire import Api, Connection

FORMAT_AT = 16


def by_key(**settings):
    """Only its ID can make an answered record a repeat. In `settings`, _ stands for a dot."""
    rules = {"message.id": "key", "retry.match": "unacknowledged"}
    rules |= {name.replace("_", "."): value for name, value in settings.items()}
    return {"proxy": {"message.id.capacity": 1000}, "topic *": rules}


def keyed(*numbers):
    return [Record(b"value", b"%d" % number) for number in numbers]


def write(proxy, sender, *records):
    api.check(sender.produce(proxy.address, *records).error)


def final_counts(proxy):
    proxy.stop()
    line = re.findall(r"message IDs since the start: (.*)", proxy.log)[-1]
    return {name: int(count) for count, name in re.findall(r"(\d+) ([^,]+)", line)}


@pytest.mark.parametrize("count", [1000, pytest.param(100_000, marks=pytest.mark.long)])
def test_records_sent_three_times_are_stored_once(lab, cluster, measured, count):
    topic, control = (cluster.create_topic(name, partitions=3) for name in ("ids", "control"))
    rules = {"message.id": "header:index"}
    proxy = lab.proxy({f"topic {topic}": rules, f"topic {control}": rules | {"dedup": "observe"}})

    def start(client):
        workload = Workload(count=count, headers=True, keys=0)
        return [
            lab.producer(client, proxy.address, workload, topic=t, client_id=client + t, held=True)
            for t in (topic, control)
        ]

    rivals = [*start("librdkafka"), *start("kafka-go")]
    for producer in rivals:
        producer.release(count // 3)
    for producer in rivals:
        producer.wait_for_reports()
    # It dies with records that are stored, and whose IDs are not in its index.
    with cluster.relay.stall_answers(api=Api.PRODUCE):
        for producer in rivals:
            producer.release(count)
        wait_for(
            "a write to be stored",
            lambda: any(
                cluster.relay.faults(Fault.STALL_ANSWERS, p.client_id) for p in rivals[::2]
            ),
        )
        proxy.kill()
    proxy.start()
    assert proxy.recovered().batches > 0
    for producer in rivals:
        producer.finish()
    proxy.kill()
    proxy.start()
    producers = [*rivals, *(producer.finish() for producer in start("kafka-python"))]

    assert all(len(producer.acknowledged) == count for producer in producers)
    places = [{p.acknowledged[n].partition for p in producers[::2]} for n in range(count)]
    scattered = sum(len(partitions) > 1 for partitions in places)
    copies, unprotected = (
        Counter(int(dict(record.headers)[b"index"]) for record in lab.log(name).records)
        for name in (topic, control)
    )
    measured("IDs sent to several partitions", f"{scattered:,} of {count:,}")
    measured("records stored", f"{copies.total():,}; with observe, {unprotected.total():,}")
    assert scattered > count // 2
    assert copies == Counter(range(count))
    assert unprotected.total() >= 3 * count
    assert re.search(rf"observed \d+ duplicates? in {control}-\d by rule message.id", proxy.log)


def test_an_id_is_taken_again_after_its_window(lab, cluster):
    proxy, sender = lab.proxy(by_key(message_id_window="1s")), Sender(cluster)
    began = time.monotonic()

    wait_for("a second copy", lambda: write(proxy, sender, *keyed(1)) or sender.stored == 2)

    assert time.monotonic() - began >= 1
    assert final_counts(proxy)["repeats"] > 0


def test_an_id_whose_write_failed_is_written_on_the_second_try(lab, cluster):
    proxy, sender = lab.proxy(by_key()), Sender(cluster)

    refused = sender.produce(proxy.address, Record(bytes(2 << 20), b"1"))
    assert refused.error == Error.MESSAGE_TOO_LARGE
    write(proxy, sender, *keyed(1))
    write(proxy, sender, *keyed(1))

    assert lab.log(sender.topic).values == [b"value"]


@pytest.mark.parametrize("original", [b"first", bytes(2 << 20)], ids=["stored", "refused"])
def test_a_copy_waits_for_the_outcome_of_the_original(lab, cluster, original):
    proxy, sender = lab.proxy(by_key()), Sender(cluster)

    with Connection(proxy.address, "rival") as rival:
        with sender.unconfirmed(proxy.address, Record(original, b"1")):
            sender.send(rival, Record(b"copy", b"1"))
            assert not select.select([rival.socket], [], [], 0.2)[0]
        assert api.receive_produced(rival).error == Error.NONE

    assert lab.log(sender.topic).values == [b"first" if original == b"first" else b"copy"]


def test_an_id_that_was_on_its_way_at_a_kill_is_not_remembered(lab, cluster):
    """Without a journal nothing resends its record, so remembering it would lose that."""
    proxy, sender = lab.proxy(by_key(), start=False), Sender(cluster)
    proxy.config["proxy"]["journal"] = "false"
    proxy.start()
    write(proxy, sender, *keyed(1))

    relay = cluster.relay
    with sender.connect(proxy.address) as link, relay.stall_requests(sender.topic, Api.PRODUCE):
        sender.send(link, *keyed(2))
        relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
        proxy.kill()
        relay.cut(sender.topic)
    proxy.start()
    assert sender.stored == 1
    write(proxy, sender, *keyed(1, 2))

    assert [record.key for record in lab.log(sender.topic).records] == [b"1", b"2"]


@pytest.mark.parametrize(
    ("source", "record_with"),
    [
        ("key", lambda id, n: Record(b"%d" % n, id)),
        ("header:id", lambda id, n: Record(b"%d" % n, b"key", ((b"other", b"x"), (b"id", id)))),
        ("json:a.id", lambda id, n: Record(b'{"id": %d, "a": {"id": "%s"}}' % (n, id))),
    ],
    ids=["key", "header", "json"],
)
def test_each_source_of_ids(lab, cluster, source, record_with):
    proxy = lab.proxy(by_key(message_id=source))
    sender, neighbour = Sender(cluster), Sender(cluster)
    first, second, altered = record_with(b"a", 1), record_with(b"b", 1), record_with(b"a", 2)
    nameless = replace(record_with(b"", 1), key=None)
    bad_json = [Record(b'{"a": {"id": "a"}')] * source.startswith("json")
    always = [nameless, *bad_json]

    write(proxy, sender, first, first, *always)
    write(proxy, sender, altered, second, *always)
    write(proxy, neighbour, first)

    assert lab.log(sender.topic).records == [first, *always, second, *always]
    assert neighbour.stored == 1
    assert final_counts(proxy) == {
        "stored": 3,
        "repeats": 2,
        "of them with another value": 1,
        "missing": 2,
        "in bad JSON": 2 * len(bad_json),
        "evicted": 0,
    }


def test_principals_do_not_share_ids(secured):
    listeners = listener_sections(alice=overrides(secured.login("alice")))
    proxy = secured.gate(config=listeners | by_key())
    topic = secured.cluster.create_topic()

    for turn, address in enumerate([proxy.address, listeners["listener alice"]["listen"]] * 2):
        api.check(secured.guest(address).write(topic, Record(b"%d" % turn, b"same")).error)

    assert secured.log(topic).values == [b"0", b"1"]


@pytest.mark.parametrize("proxy_is_killed", [False, pytest.param(True, marks=pytest.mark.long)])
def test_an_aborted_output_never_absorbs_its_replay(lab, cluster, proxy_is_killed):
    pipeline = Pipeline(cluster, "aborted-ids", keyed=True)
    pipeline.feed(10)
    proxy = lab.proxy(pipeline.config() | by_key())
    app = lab.member(proxy.address, pipeline)
    app.join()
    app.copy()

    if proxy_is_killed:
        proxy.kill()
        proxy.start()
        app.connect()
        assert app.heartbeat() == Error.ILLEGAL_GENERATION
    else:
        app.leave()
    app.join()
    records = app.copy()
    api.check(app.write(records).error)
    assert app.commit() == Error.NONE
    with Connection(proxy.address, "outsider") as outsider:
        api.check(api.produce(outsider, pipeline.output, Batch(records)).error)

    assert pipeline.outcome() == Outcome(10, lost=0, duplicated=0, aborted=10)


@pytest.mark.long
def test_an_outsiders_copy_is_written_if_the_transaction_aborts(lab, cluster):
    pipeline = Pipeline(cluster, "contested-ids", keyed=True)
    pipeline.feed(10)
    proxy = lab.proxy(pipeline.config() | by_key())
    app = lab.member(proxy.address, pipeline)
    app.join()
    records = app.copy()

    with Connection(proxy.address, "outsider") as outsider:
        api.send_produce(outsider, pipeline.output, Batch(records))
        assert not select.select([outsider.socket], [], [], 0.2)[0]
        app.leave()
        assert api.receive_produced(outsider).error == Error.NONE

    outputs = pipeline.settled_outputs()
    assert (outputs.aborted, outputs.plain) == (records, records)


# --- A key's last value ---

BY_HEADER = "header:id"


def row(value, id):
    """A change to one row. Its ID is in a header, and in the value if it has one."""
    text = value and b'{"id": "%s", "value": "%s"}' % (id, value)
    return Record(text, b"row", ((b"id", id),))


def write_each(address, sender, records):
    with sender.connect(address) as connection:
        for record in records:
            sender.send(connection, record)
            api.check(api.receive_produced(connection).error)


@pytest.fixture
def last_values(lab, cluster):
    """Plays a history directly and through a proxy, and gives the row's last value for both."""

    def play(history, source=BY_HEADER):
        proxy = lab.proxy(by_key(message_id=source))
        control, sender = Sender(cluster), Sender(cluster)
        history(cluster.leader(control.topic).relayed, control, lambda: None)
        history(proxy.address, sender, lambda: (proxy.kill(), proxy.start()))
        values = [lab.log(each.topic).values[-1] for each in (control, sender)]
        proxy.stop()
        logged = "so that their keys end with the right value" in proxy.log
        assert logged or values[0] != values[1]
        return values

    return play


def test_a_replayed_tombstone_with_its_own_id_is_absorbed(lab, cluster):
    proxy = lab.proxy(by_key(message_id=BY_HEADER))
    control, sender = Sender(cluster), Sender(cluster)
    changes = [row(b"old", b"1"), row(None, b"2"), row(b"new", b"3")]

    for _ in range(2):
        write_each(cluster.leader(control.topic).relayed, control, changes)
        write_each(proxy.address, sender, changes)

    assert lab.log(control.topic).records == changes * 2
    assert lab.log(sender.topic).records == changes


@pytest.mark.parametrize("source", ["key", BY_HEADER, "json:id"])
def test_a_row_outlives_its_replayed_tombstone_and_a_kill(last_values, source):
    changes = [row(b"old", b"1"), row(None, b"1"), row(b"new", b"2")]

    def history(address, sender, kill):
        write_each(address, sender, changes)
        write_each(address, sender, changes[:2])
        kill()
        write_each(address, sender, changes[2:])

    assert last_values(history, source) == [changes[-1].value] * 2


def test_a_row_outlives_a_replayed_record_without_an_id(last_values):
    changes = [row(b"old", b""), row(b"new", b"1")]

    def history(address, sender, _):
        write_each(address, sender, changes * 2)

    assert last_values(history) == [changes[-1].value] * 2


def test_a_row_outlives_a_replayed_record_that_was_refused(last_values):
    changes = [row(b"old", b"1"), row(b"new", b"2")]

    def history(address, sender, _):
        refused = sender.produce(address, changes[0], Record(bytes(2 << 20)))
        assert refused.error == Error.MESSAGE_TOO_LARGE
        for change in [changes[1], *changes]:
            write_each(address, sender, [change])

    assert last_values(history) == [changes[-1].value] * 2


def test_a_row_outlives_a_replayed_record_that_never_arrived(last_values):
    changes = [row(b"old", b"1"), row(b"new", b"2")]

    def history(address, sender, _):
        write_each(address, sender, changes[1:])
        write_each(address, sender, changes)

    assert last_values(history) == [changes[-1].value] * 2


def test_a_row_outlives_a_replayed_record_whose_id_has_expired(lab, cluster):
    proxy, sender = lab.proxy(by_key(message_id=BY_HEADER, message_id_window="1s")), Sender(cluster)
    old, new, probe = row(b"old", b"1"), row(b"new", b"2"), replace(row(b"x", b"3"), key=None)
    control = Sender(cluster)

    write(proxy, sender, old, probe)
    wait_for("the IDs to expire", lambda: write(proxy, sender, probe) or sender.stored == 3)
    write_each(proxy.address, sender, [new, old, new])
    write_each(cluster.leader(control.topic).relayed, control, [old, new, old, new])

    assert [lab.log(each.topic).values[-1] for each in (control, sender)] == [new.value] * 2


def test_a_plain_replay_of_keys_that_repeat_writes_nothing(lab, cluster):
    proxy, sender = lab.proxy(by_key(message_id=BY_HEADER)), Sender(cluster)
    changes = [row(b"value", b"%d" % number) for number in range(8)]

    write_each(proxy.address, sender, changes[:4] * 2)
    write_each(proxy.address, sender, changes[:2] + changes * 2)
    proxy.kill()
    proxy.start()
    write(proxy, sender, *changes[3:], *changes)

    assert lab.log(sender.topic).records == changes


# --- The index ---


@pytest.fixture
def indexed(lab, cluster):
    """A stopped proxy that knows the IDs 0 to 499, and the sender of those."""
    proxy, sender = lab.proxy(by_key()), Sender(cluster)
    write(proxy, sender, *keyed(*range(500)))
    proxy.stop()
    return proxy, sender


def written_again(proxy, sender):
    before = sender.stored
    write(proxy, sender, *keyed(*range(500)))
    return sender.stored - before


def test_an_index_that_is_in_use_or_newer_is_refused_and_kept(lab, indexed):
    proxy, sender = indexed
    index = proxy.state_dir / "ids"
    sound = index.read_bytes()
    assert index.stat().st_mode & 0o777 == 0o600

    newer = sound[:FORMAT_AT] + struct.pack(">ii", 3, ~3) + sound[FORMAT_AT + 8 :]
    index.write_bytes(newer)
    assert "has a newer format than 2" in proxy.refusal()
    assert index.read_bytes() == newer

    index.write_bytes(sound)
    proxy.start()
    shared = {"proxy": {"state.dir": proxy.state_dir, "journal": "false"}}
    second = lab.proxy(by_key() | shared, start=False)
    assert "another oncegate is using the ID index" in second.refusal()
    assert written_again(proxy, sender) == 0


@pytest.mark.parametrize(
    "damage", [lambda data: b"?" + data[1:], lambda data: data[:-4096]], ids=["header", "cut"]
)
def test_a_damaged_index_starts_anew(indexed, damage):
    proxy, sender = indexed
    index = proxy.state_dir / "ids"
    index.write_bytes(damage(index.read_bytes()))

    proxy.start()

    assert "is damaged, and starts anew" in proxy.current_log
    assert [written_again(proxy, sender) for _ in range(2)] == [500, 0]


def as_format_1(image):
    """Format 1 has 21 slots in a bucket where format 2 has 15, and no offsets."""
    older = bytearray(image[:4096])
    struct.pack_into(">ii", older, FORMAT_AT, 1, ~1)
    for start in range(4096, len(image), 512):
        for at, size in ((0, 8), (120, 8), (360, 4), (420, 4)):
            older += bytes(6 * size) + image[start + at : start + at + 15 * size]
        older += bytes(8)
    return bytes(older)


def test_an_index_of_format_1_is_migrated_whole(indexed):
    proxy, sender = indexed
    index = proxy.state_dir / "ids"
    index.write_bytes(as_format_1(index.read_bytes()))

    proxy.start()

    assert "is migrated to format 2; 0 IDs did not fit" in proxy.current_log
    assert written_again(proxy, sender) == 0
    proxy.restart()
    assert "migrated" not in proxy.current_log
    assert written_again(proxy, sender) == 0


def test_a_resized_index_keeps_what_fits(indexed):
    proxy, sender = indexed

    def resize(capacity):
        proxy.config["proxy"]["message.id.capacity"] = capacity
        proxy.restart()
        return int(proxy.wait_for_log(r"(\d+) IDs did not fit")[1])

    assert resize(100_000) == 0
    assert 63 < (proxy.state_dir / "ids").stat().st_size / 100_000 < 65
    assert written_again(proxy, sender) == 0

    write(proxy, sender, *keyed(*range(500, 5000)))
    assert resize(1000) > 3000
    assert written_again(proxy, sender) > 0
    assert final_counts(proxy)["evicted"] > 0
    assert "raise message.id.capacity" in proxy.log


def test_check_warns_of_keys_as_ids_on_a_compacted_topic(lab, cluster):
    compacted, other_id = (
        cluster.create_topic(f"checked-{name}", configs={"cleanup.policy": "compact"})
        for name in ("compacted", "header")
    )
    plain = cluster.create_topic("checked-plain")
    proxy = lab.proxy(
        {f"topic {other_id}": {"message.id": "header:id"}, "topic checked-*": {"message.id": "key"}}
    )

    command = [BINARY, "--config", proxy.config_path, "--check", "--connect"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    assert result.returncode == 0, result.stderr
    assert re.findall(r"(\S+) is compacted", result.stderr) == [compacted]
    assert plain not in result.stderr


@pytest.mark.parametrize("fault", ["reset", "kill"])
def test_the_retry_of_a_replay_does_not_bring_a_deleted_row_back(lab, cluster, fault):
    proxy = lab.proxy({"topic *": {"message.id": "json:id"}}, relayed=True)
    sender = Sender(cluster)
    row = Record(b'{"id": 1}', b"k", timestamp=fine_timestamp() - 100)
    replay = [
        replace(row, timestamp=fine_timestamp()),
        Record(None, b"k", timestamp=fine_timestamp()),
    ]
    sender.produce(proxy.address, row)

    with sender.connect(proxy.address) as connection, proxy.relay.stall_answers(sender.topic):
        sender.send(connection, *replay)
        proxy.relay.wait_for_fault(Fault.STALL_ANSWERS, sender.topic)
        if fault == "kill":
            proxy.kill()
            proxy.start()
        proxy.relay.cut()
    sender.produce(proxy.address, *replay)

    assert lab.log(sender.topic).values[-1] is None


@pytest.mark.parametrize("meanwhile", ["same connection", "new connection", "kill"])
def test_ids_die_with_their_topic(lab, cluster, meanwhile):
    """The first replay is the control: while the topic lasts, it is absorbed."""
    proxy, sender = lab.proxy(by_key()), Sender(cluster)

    def replay(connection):
        api.check(api.produce(connection, sender.topic, Batch(keyed(1, 2))).error)
        return [record.key for record in lab.log(sender.topic).records]

    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(sender.connect(proxy.address))
        for _ in range(3):
            assert replay(connection) == replay(connection) == [b"1", b"2"]
            if meanwhile == "kill":
                proxy.kill()
            cluster.recreate_topic(sender.topic)
            if meanwhile == "kill":
                proxy.start()
            if meanwhile != "same connection":
                connection = stack.enter_context(sender.connect(proxy.address))
