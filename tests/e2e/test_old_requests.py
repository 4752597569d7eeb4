"""The same old requests go to Kafka 3.9 directly, and to Kafka 4 through the proxy.

The answers must agree. Tests named "differs" pin both sides of a row in docs/clients.md.
"""

import random
from dataclasses import replace
from functools import partial

import pytest

from rig import api, messages, old_api
from rig.api import Error
from rig.compression import CODECS
from rig.old_api import EARLIEST, LATEST, whole
from rig.records import Batch, Record, awkward_records, now_ms
from rig.site import on_sites
from rig.transactions import Transactor
from rig.wait import wait_for
from rig.wire import Api, Writer

pytestmark = on_sites("proxied-3.9.2", "proxied-2.8.2")

OLD_CODECS = [codec for codec in CODECS if codec != "zstd"]
FETCH_VERSIONS = range(4)
NOW = now_ms()
AWKWARD = [replace(record, headers=()) for record in awkward_records()]


@pytest.fixture
def both(site, reference):
    """Plays a scenario on both sides, and returns the results: Kafka 3.9's, then the proxy's."""
    return lambda scenario: (scenario(reference), scenario(site))


@pytest.fixture
def agreed(both):
    """Returns the result that both sides must share."""

    def play(scenario):
        expected, result = both(scenario)
        assert result == expected
        return result

    return play


def numbered(count, size=10):
    return [Record((b"%d" % n).ljust(size, b"."), b"key", timestamp=NOW + n) for n in range(count)]


def located(records):
    """Records compare equal whatever their offsets."""
    return [(record.offset, record) for record in records]


def offsets(records):
    return [record.offset for record in records]


def filled(site, *batches, **configs):
    site.write(topic := site.topic(**configs), batches)
    return topic


def stored(site, topic, format):
    log = site.lab.log(topic)
    return located(messages.as_seen_in(format, record) for record in log.records)


# --- Produce ---


@pytest.mark.parametrize("format", [0, 1])
def test_each_codec_is_stored_from_each_produce_version(agreed, format):
    """That includes format 1 inside v0, as pykafka sends it."""

    def scenario(site):
        topic = site.topic()
        answers = [
            site.produce(version, topic, messages.encode(format, AWKWARD, codec))
            for version in range(3)
            for codec in OLD_CODECS
        ]
        return answers, stored(site, topic, format), [b.codec for b in site.lab.log(topic).batches]

    answers, log, _ = agreed(scenario)

    assert [answer.offset for answer in answers] == list(range(0, len(log), len(AWKWARD)))
    assert [record for _, record in log] == [messages.as_seen_in(format, r) for r in AWKWARD] * 15


def oddities(format):
    """Message sets, each with Kafka 3.9's error and count of records stored, and the proxy's."""
    good = messages.encode(format, numbered(2))
    damaged = good[:-1] + b"?"
    wrap = partial(messages.wrap, format)
    gzipped = partial(messages.message, format, attributes=CODECS["gzip"].number)
    keyless, huge = [Record(b"keyless")], messages.encode(format, numbered(1, size=3000))
    taken, too_large = (Error.NONE, 2), (Error.MESSAGE_TOO_LARGE, 0)
    corrupt, invalid = (Error.CORRUPT_MESSAGE, 0), (Error.INVALID_RECORD, 0)

    def misnumbered(codec, *offsets):
        return messages.encode(format, numbered(2), codec, offsets)

    return {
        "equal offsets": (misnumbered("none", 0, 0), taken, taken),
        "falling offsets": (misnumbered("none", 8, 7), taken, taken),
        "equal inner offsets": (misnumbered("gzip", 0, 0), taken, taken),
        "falling inner offsets": (misnumbered("gzip", 1, 0), taken, taken),
        "bad CRC": (damaged, corrupt, corrupt),
        "bad inner CRC": (wrap(damaged, "gzip"), corrupt, corrupt),
        "too large": (huge, too_large, too_large),
        # The rest differ.
        "high inner offsets": (misnumbered("gzip", 7, 8), invalid if format else taken, taken),
        "two wrappers": (wrap(good, "gzip") + wrap(good, "lz4"), invalid, (Error.NONE, 4)),
        "nested": (wrap(wrap(good, "gzip"), "gzip"), invalid, corrupt),
        "other format inside": (messages.wrap(1 - format, good, "gzip"), invalid, corrupt),
        "empty wrapper": (wrap(b"", "gzip"), invalid, corrupt),
        "null wrapper": (gzipped(Record(None)), invalid, corrupt),
        "not gzip": (gzipped(Record(b"text")), (Error.UNKNOWN_SERVER_ERROR, 0), corrupt),
        "zstd": (wrap(good, "zstd"), invalid, corrupt),
        "null key": (good + messages.encode(format, keyless), invalid, corrupt),
        "compressed null key": (messages.encode(format, keyless, "gzip"), invalid, corrupt),
        "empty": (b"", (Error.NONE, 0), corrupt),
        "cut short": (good[:-4], (Error.NONE, 1), corrupt),
        "too large at the end": (good + huge, too_large, (Error.MESSAGE_TOO_LARGE, 2)),
    }


@pytest.mark.parametrize("format", [0, 1])
def test_differs_in_some_odd_message_sets(both, format):
    cases = oddities(format)

    def scenario(site):
        topic = site.topic(cleanup_policy="compact", max_message_bytes=2000)
        outcomes, end = {}, 0
        for name, (message_set, *_) in cases.items():
            error = site.produce(2, topic, message_set).error
            added = site.lab.log(topic).records[end:]
            assert offsets(added) == list(range(end, end + len(added))), name
            assert [r.value for r in added] == [r.value for r in numbered(2) * 2][: len(added)]
            outcomes[name] = (error, len(added))
            end += len(added)
        return outcomes

    direct, proxied = both(scenario)

    assert {name: (direct[name], proxied[name]) for name in cases} == {
        name: case[1:] for name, case in cases.items()
    }


def test_the_append_time_is_answered_and_fetched(agreed):
    def scenario(site):
        topic = site.topic(message_timestamp_type="LogAppendTime")
        answer = site.produce(2, topic, messages.encode(1, [Record(b"v", timestamp=1)] * 2, "gzip"))
        assert answer.append_time >= NOW
        return [record.timestamp - answer.append_time for record in site.read(2, topic)]

    assert agreed(scenario) == [0, 0]


@pytest.mark.parametrize("format", [0, 1])
def test_differs_a_message_without_a_timestamp_gets_the_time_of_arrival(both, format):
    message_set = messages.encode(format, [Record(b"v", timestamp=messages.NO_TIMESTAMP)])

    def scenario(site):
        site.produce(2, topic := site.topic(), message_set)
        return site.lab.log(topic).records[0].timestamp

    start = now_ms()
    direct, proxied = both(scenario)

    assert direct == messages.NO_TIMESTAMP
    assert start <= proxied <= now_ms()


@pytest.mark.parametrize("format", [0, 1])
def test_a_set_that_outgrows_the_limit_in_conversion_is_split(site, format):
    """An old broker held each message to the limit, and format 2 holds the whole batch to it."""
    topic = site.topic(max_message_bytes=2000)
    records = numbered(80, size=900)

    answers = [
        site.produce(2, topic, messages.encode(format, half))
        for half in (records[:40], records[40:])
    ]

    log = site.lab.log(topic)
    assert [answer[:2] for answer in answers] == [(0, 0), (0, 40)]
    assert log.values == [record.value for record in records]
    assert len(log.batches) >= 40
    assert not log.sequence_breaks()


def test_the_retry_of_a_set_that_failed_halfway_adds_nothing(site):
    topic = site.topic(max_message_bytes=2000)
    message_set = messages.encode(0, numbered(2) + numbered(1, size=3000))

    with site.connect() as connection:
        errors = [old_api.produce(connection, 0, topic, message_set).error for _ in range(3)]

    assert errors == [Error.MESSAGE_TOO_LARGE] * 3
    assert len(site.lab.log(topic).records) == 2


def test_a_lone_message_that_outgrows_the_limit_is_too_large(agreed):
    def scenario(site):
        message_set = messages.encode(0, [Record(random.randbytes(1000))])
        topic = site.topic(max_message_bytes=len(message_set))
        return site.produce(0, topic, message_set).error, stored(site, topic, 0)

    assert agreed(scenario) == (Error.MESSAGE_TOO_LARGE, [])


# --- Fetch ---


def read_from_each(site, topic, starts, **limits):
    def read(version, start):
        records = located(site.read(version, topic, start, **limits))
        # Kafka 3.9 sends a batch twice if nothing was left of the one before it.
        return records if site.lab.proxies else list(dict(records).items())

    return {
        (version, start): read(version, start) for version in FETCH_VERSIONS for start in starts
    }


def test_each_codec_is_fetched_from_any_offset(agreed):
    batches = [Batch(awkward_records(), codec) for codec in OLD_CODECS]
    written = [record for batch in batches for record in batch.records]

    def scenario(site):
        topic = filled(site, *batches)
        return read_from_each(site, topic, range(0, len(written) + 1, 5), partition_bytes=100_000)

    for (version, start), read in agreed(scenario).items():
        format = old_api.fetch_format(version)
        assert read == list(enumerate(messages.as_seen_in(format, r) for r in written))[start:]


@pytest.mark.parametrize(("compression", "codec"), [("producer", "zstd"), ("zstd", "none")])
def test_differs_zstd_is_served(both, compression, codec):
    def scenario(site):
        topic = filled(site, Batch(numbered(5), codec), compression_type=compression)
        assert site.lab.log(topic).batches[0].codec == "zstd"
        return [site.fetch(version, topic, 2) for version in FETCH_VERSIONS]

    direct, proxied = both(scenario)

    assert {answer.error for answer in direct} == {Error.UNSUPPORTED_COMPRESSION_TYPE}
    for version, answer in enumerate(proxied):
        seen = [messages.as_seen_in(old_api.fetch_format(version), r) for r in numbered(5)]
        assert located(answer.records) == list(enumerate(seen))[2:]


def test_compaction_gaps_are_crossed(agreed):
    # Only the last "x" survives, which leaves gaps at the start, middle and end of batches.
    keys = [b"xaxbx", b"xxx", b"cxx", b"x", b"z"]
    survivors = [1, 3, 8, 11, 12]

    def scenario(site):
        topic = site.topic(cleanup_policy="compact", segment_ms=10, min_cleanable_dirty_ratio=0)
        for age, letters in zip(range(len(keys), 0, -1), keys, strict=True):
            timestamp = NOW - 1000 * age
            records = [Record(b"v" * 50, bytes([key]), timestamp=timestamp) for key in letters]
            site.write(topic, [Batch(records)])
        wait_for("compaction", lambda: offsets(site.lab.log(topic).records) == survivors)
        return read_from_each(site, topic, range(13))

    for (_, start), read in agreed(scenario).items():
        assert [offset for offset, _ in read] == [each for each in survivors if each >= start]


def write_transactions(site):
    """Offsets 0 to 2 hold records, 3 to 5 their markers, 6 a record, and 7 its marker."""
    topic = site.topic()
    first, second, third = (
        Transactor(site.cluster, topic, name, NOW).begin([name.encode()]) for name in "abc"
    )
    first.commit()
    second.abort()
    third.commit()
    first.begin([b"d"]).commit()
    return topic


def test_differs_a_range_of_markers_is_skipped(site, reference):
    topics = {side: write_transactions(side) for side in (site, reference)}

    reads = [read_from_each(side, topic, range(9)) for side, topic in topics.items()]

    assert reads[0] == reads[1]
    assert [record.value for _, record in reads[0][0, 0]] == [b"a", b"b", b"c", b"d"]
    for version in FETCH_VERSIONS:
        # Room for one marker, so that a broker has nothing to convert.
        assert not reference.read(version, topics[reference], 3, partition_bytes=100)
        assert offsets(site.read(version, topics[site], 3, partition_bytes=100)) == [6]
        assert reference.fetch(version, topics[reference], 7).is_fragment
        assert site.fetch(version, topics[site], 7, wait_ms=50) == (Error.NONE, 8, [], 0)


def read_with_little_room(site, batch):
    """By version: the offsets that a consumer gets, and whether it is told to ask for more."""
    topic = filled(site, batch)
    firsts = [site.fetch(version, topic, 0, partition_bytes=1000) for version in FETCH_VERSIONS]
    assert all(answer.size <= 1000 for answer in firsts[:3])
    return [
        (offsets(site.read(version, topic, partition_bytes=1000)), first.is_fragment)
        for version, first in enumerate(firsts)
    ]


def test_differs_a_record_larger_than_the_fetch_size_is_a_fragment_before_v3(both):
    direct, proxied = both(lambda site: read_with_little_room(site, Batch(numbered(1, size=5000))))

    assert direct == [([], False)] * 3 + [([0], False)]
    assert proxied == [([], True)] * 3 + [([0], False)]


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_differs_a_batch_larger_than_the_fetch_size_is_served_in_pieces(both, codec):
    batch = Batch([Record(random.randbytes(100)) for _ in range(50)], codec)
    stuck, served = ([], False), (list(range(50)), False)

    direct, proxied = both(lambda site: read_with_little_room(site, batch))

    assert direct == [stuck] * 3 + [served]
    assert proxied == [served] * 4


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4"])
def test_a_record_that_fits_the_fetch_size_only_compressed_is_served(agreed, codec):
    batch = Batch(numbered(1, size=5000), codec)

    assert agreed(lambda site: read_with_little_room(site, batch)) == [([0], False)] * 4


@pytest.mark.parametrize("version", FETCH_VERSIONS)
def test_no_partition_starves_under_small_limits(agreed, version):
    """Like a real consumer, it moves the partitions that were served to the back."""
    batches = [Batch(numbered(3, size=100), codec) for codec in ("none", "gzip") * 2]

    def scenario(site):
        topic = site.topic(partitions=12)
        read = {partition: [] for partition in range(12)}
        for partition in read:
            site.write(topic, batches, partition)
        with site.connect() as connection:
            while any(len(records) < 12 for records in read.values()):
                wanted = {partition: len(records) for partition, records in read.items()}
                answer = old_api.fetch(
                    connection, version, topic, wanted, partition_bytes=500, total_bytes=200
                )
                served = {p: each.records for p, each in answer.items() if each.records}
                behind = [partition for partition in wanted if wanted[partition] < 12]
                assert set(behind if version < 3 else behind[:1]) <= set(served)
                for partition, records in served.items():
                    read[partition] = read.pop(partition) + records
        return {partition: located(records) for partition, records in read.items()}

    assert len(agreed(scenario)) == 12


def test_fetch_errors_stay_with_their_partition(agreed):
    def scenario(site):
        topic = site.topic(partitions=4)
        for partition in range(4):
            site.write(topic, [Batch(numbered(3))], partition)
        with site.connect() as connection:
            api.delete_records(connection, topic, before=2)
            answers = [
                old_api.fetch(connection, version, name, {0: 1, 1: 4, 2: 3, 3: 0, 9: 0})
                for version in FETCH_VERSIONS
                for name in (topic, "unknown")
            ]
        # Kafka 3.9 pads what it converts.
        return [{p: each._replace(size=0) for p, each in answer.items()} for answer in answers]

    known, unknown, *_ = agreed(scenario)
    assert [known[partition].error for partition in (0, 1, 2, 3, 9)] == [1, 1, 0, 0, 3]
    assert {each.error for each in unknown.values()} == {Error.UNKNOWN_TOPIC_OR_PARTITION}


# --- Offsets and groups ---


def test_list_offsets_gives_both_ends_of_the_log(agreed):
    def scenario(site):
        empty, topic = site.topic(), filled(site, Batch(numbered(5)))
        return {
            (label, time, most): site.list_offsets(name, time, most)
            for label, name in {"empty": empty, "full": topic, "unknown": "unknown"}.items()
            for time in (LATEST, EARLIEST)
            for most in (0, 1, 10)
        }

    assert agreed(scenario)["full", LATEST, 10] == (Error.NONE, [5, 0])


def test_differs_list_offsets_by_time_goes_by_records_and_not_by_segments(both):
    def by_time(side):
        topic = filled(side, Batch(numbered(5)))
        return [side.list_offsets(topic, time)[1] for time in (1, NOW + 2, now_ms() + 60_000)]

    assert both(by_time) == ([[], [], [5]], [[0], [2], [5]])


def test_offset_commit_v1(agreed):
    def scenario(site):
        group = topic = site.topic()
        with site.connect(site.cluster.coordinator(group).id) as connection:
            return [
                old_api.commit_offset(connection, 1, group, topic, 7, metadata="note"),
                old_api.commit_offset(connection, 1, group, topic, 8, metadata="long" * 2000),
                old_api.commit_offset(connection, 1, group, "unknown", 9),
                old_api.commit_offset(connection, 1, group, topic, 9, generation=5, member="who"),
                old_api.fetch_offset(connection, 1, group, topic),
            ]

    assert agreed(scenario)[-1] == (7, "note", Error.NONE)


def test_differs_offsets_of_v0_are_kept_by_the_coordinator(site, reference):
    """Version 0 meant ZooKeeper, so its clients ask any broker."""
    with reference.connect() as connection:
        refusal = old_api.commit_offset(connection, 0, "group", reference.topic(), 1)
    assert refusal == Error.UNSUPPORTED_VERSION

    group = topic = site.topic()
    site.cluster.coordinator(group)
    for node_id in site.cluster.brokers:
        with site.connect(node_id) as connection:
            assert old_api.commit_offset(connection, 0, group, topic, node_id, metadata="m") == 0
            assert old_api.fetch_offset(connection, 0, group, topic) == (node_id, "m", Error.NONE)
        assert site.cluster.committed(group, topic) == node_id
    assert "ZooKeeper" not in site.lab.proxies[0].log


def test_the_log_warns_when_offset_fetch_v0_finds_nothing(site):
    group = topic = site.topic()
    site.cluster.coordinator(group)

    with site.connect() as connection:
        assert old_api.fetch_offset(connection, 0, group, topic).offset == -1

    site.lab.proxies[0].wait_for_log(f"{group}.*ZooKeeper")


@pytest.mark.parametrize("version", [0, 1])
def test_join_group(agreed, version):
    def scenario(site):
        group = site.topic()
        with site.connect(site.cluster.coordinator(group).id) as connection:
            joined = old_api.join_group(connection, version, group)
            assert joined.members == {joined.leader: b"subscription"}
            assert joined.member == joined.leader
            stranger = old_api.join_group(connection, version, group, member="who")
            hasty = old_api.join_group(connection, version, group, session_ms=1)
        return joined[:3], stranger, hasty

    joined, stranger, hasty = agreed(scenario)
    assert joined == (Error.NONE, 1, "only")
    assert (stranger.error, hasty.error) == (Error.UNKNOWN_MEMBER_ID, Error.INVALID_SESSION_TIMEOUT)


# --- Administration ---


def create_topic(connection, version, topic, partitions=2, validate_only=False):
    request = Writer().count(1).string(topic).int32(partitions).int16(1).count(0)
    request.count(1).string("retention.ms").string("123456").int32(30_000)
    answer = connection.call(
        Api.CREATE_TOPICS, version, request.raw(bytes([validate_only] * version))
    )
    assert (answer.count(), answer.string()) == (1, topic)
    return whole(answer, (answer.int16(), version > 0 and bool(answer.string())))


def delete_topic(connection, topic):
    answer = connection.call(Api.DELETE_TOPICS, 0, Writer().count(1).string(topic).int32(30_000))
    assert (answer.count(), answer.string()) == (1, topic)
    return whole(answer, answer.int16())


def describe_configs(connection, kind, name, keys):
    request = Writer().count(1).int8(kind).string(name).count(len(keys))
    for key in keys:
        request.string(key)
    answer = connection.call(Api.DESCRIBE_CONFIGS, 0, request)
    answer.raw(8)  # throttle time, resource count
    error, _message, *resource = answer.int16(), answer.string(), answer.int8(), answer.string()
    assert resource == [kind, name]
    # The flags say whether it is read-only, the default, and sensitive.
    entries = answer.array(lambda: (answer.string(), (answer.nullable_string(), *answer.raw(3))))
    return whole(answer, (error, dict(entries)))


@pytest.mark.parametrize("version", [0, 1])
def test_topics_are_created_and_deleted(agreed, version):
    def scenario(site):
        topic = f"{site.topic()}-made"
        with site.connect(site.cluster.metadata().controller) as connection:
            answers = [
                create_topic(connection, version, topic, partitions=0),
                create_topic(connection, version, topic, validate_only=True),
                create_topic(connection, version, topic),
            ]
            site.cluster.wait_until_in_sync(topic)
            answers.append(len(site.cluster.metadata(topic).topics[topic]))
            return *answers, delete_topic(connection, topic), delete_topic(connection, "unknown")

    assert agreed(scenario)[-3:] == (2, Error.NONE, Error.UNKNOWN_TOPIC_OR_PARTITION)


def test_differs_describe_configs_says_which_are_defaults(both):
    topic_kind, broker_kind = 2, 4

    def scenario(site):
        topic = site.topic(retention_ms=123_456)
        with site.connect() as connection:
            return [
                describe_configs(connection, topic_kind, topic, ["retention.ms", "segment.ms"]),
                describe_configs(connection, topic_kind, "unknown", ["retention.ms"]),
                describe_configs(
                    connection, broker_kind, "1", ["num.io.threads", "num.partitions"]
                ),
            ]

    def expected(is_default):
        return [
            (
                0,
                {
                    "retention.ms": ("123456", 0, 0, 0),
                    "segment.ms": ("604800000", 0, is_default, 0),
                },
            ),
            (Error.UNKNOWN_TOPIC_OR_PARTITION, {}),
            (0, {"num.io.threads": ("4", 0, 0, 0), "num.partitions": ("1", 1, is_default, 0)}),
        ]

    assert both(scenario) == (expected(is_default=False), expected(is_default=True))


def test_describe_configs_v0_shows_no_real_address(site):
    with site.connect() as connection:
        _, configs = describe_configs(connection, 4, "1", ["advertised.listeners"])

    assert configs["advertised.listeners"][0] is None


@pytest.mark.parametrize("version", [0, 1])
def test_offset_for_leader_epoch(agreed, version):
    def ask(connection, topic, epoch):
        request = api.one_partition(Writer(), topic, 0).int32(epoch)
        answer = connection.call(Api.OFFSET_FOR_LEADER_EPOCH, version, request)
        assert (answer.count(), answer.string(), answer.count()) == (1, topic, 1)
        return whole(answer, (answer.int16(), answer.raw(4 + 4 * version), answer.int64()))

    def scenario(site):
        topic = filled(site, Batch(numbered(5)))
        with site.connect() as connection:
            return [ask(connection, *each) for each in ((topic, 0), (topic, 9), ("unknown", 0))]

    assert [offset for *_, offset in agreed(scenario)] == [5, -1, -1]
