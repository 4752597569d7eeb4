"""The simulator's model of Kafka and a real broker get the same scripts, and must answer alike."""

import contextlib
import itertools
import random
import subprocess
from dataclasses import dataclass, replace

import pytest

from rig import api, old_api
from rig.process import ROOT, run
from rig.records import Batch, Record, now_ms
from rig.wait import wait_for
from rig.wire import Api, Connection, Reader, Writer

SERVE = "tests/sim/kafka/serve"
MAX_MESSAGE_BYTES = 2000
SESSION_MS = 120_000
REBALANCING, MEMBER_ID_REQUIRED = 27, 79
DESCRIBE_PRODUCERS = 61
SEEDS = [*range(1, 4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 31))]


class ModelSocket:
    """As much of a socket as a Connection uses. The model's time passes only while it is called."""

    def __init__(self, model, number):
        self._model, self._number, self._unread = model, number, b""

    def sendall(self, data):
        self._model.stdin.write(Writer().int32(self._number).blob(bytes(data)).data)
        self._model.stdin.flush()
        self._unread += self._model.stdout.read(Reader(self._model.stdout.read(4)).int32())

    def recv(self, size):
        for _ in range(100):
            if not self._unread:
                self.sendall(b"")
        taken, self._unread = self._unread[:size], self._unread[size:]
        return taken

    def close(self):
        pass


class ModelConnection(Connection):
    def __init__(self, model, number):
        self._begin(ModelSocket(model, number), "rig")


@pytest.fixture(scope="module")
def serve():
    run([ROOT / "dev", "make", SERVE], timeout=900)
    return ROOT / "build/release" / SERVE


@pytest.fixture
def compare(cluster, serve):
    """Plays a script to both, and returns the real broker's answers."""

    def play(script, seed, real_address):
        topic = cluster.create_topic(configs={"max.message.bytes": MAX_MESSAGE_BYTES}, replicas=[1])
        command, numbers, now = [serve, topic, str(MAX_MESSAGE_BYTES)], itertools.count(), now_ms()
        with contextlib.ExitStack() as stack:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            model = stack.enter_context(subprocess.Popen([*command, str(now)], **pipes))

            def answers(connect):
                return list(script(connect, topic, random.Random(seed), now))

            real = answers(lambda: stack.enter_context(Connection(real_address(topic))))
            assert answers(lambda: ModelConnection(model, next(numbers))) == real
        return real

    return play


# --- The log ---


def some_batch(rng, now, sent):
    """Mostly the next in sequence or a repeat, or else a gap, an overlap or another epoch."""
    if sent and rng.random() < 0.3:
        return rng.choice(sent[-8:])
    producer_id = rng.choice([-1, 1, 1, 1, 2])
    own = [batch for batch in sent if batch.producer_id == producer_id]
    epoch = max((batch.epoch for batch in own), default=1)
    ends = [batch.sequence + len(batch.records) for batch in own if batch.epoch == epoch]
    sequence = ends[-1] if ends else rng.randrange(3)
    if rng.random() < 0.25:
        epoch, sequence = epoch + rng.choice([-1, 0, 0, 1]), rng.choice([0, sequence + 1])
    size = rng.choices([10, MAX_MESSAGE_BYTES], [15, 1])[0]
    timestamp = now + rng.choices([-rng.randrange(1000), 7_200_000], [15, 1])[0]
    records = [Record(rng.randbytes(size), timestamp=timestamp) for _ in range(rng.randint(1, 3))]
    if producer_id < 0:
        return Batch(records)
    return Batch(records, producer_id=producer_id, epoch=epoch, sequence=sequence)


def produce(connection, topic, data, partition):
    api.send_produce(connection, topic, data, partition=partition)
    answer = api.skip_to_partition(connection.receive())
    return answer.int16(), answer.int64(), answer.int64()  # error, offset and append time


def fetch(connection, topic, offset):
    try:
        batches = api.fetch(connection, topic, 0, offset, wait_ms=0)
    except api.KafkaError as error:
        return error.code
    return [(batch.next_offset, batch.records) for batch in batches]


def log_script(connect, topic, rng, now):
    connection, stored = connect(), []
    for _ in range(150):
        batch = some_batch(rng, now, stored)
        data = batch.encode()
        data = rng.choices([data, data[:-1] + b"?", data + data], [30, 1, 1])[0]
        answer = produce(connection, topic, data, rng.choices([0, 7], [30, 1])[0])
        if answer[0] == 0 and batch not in stored:
            stored.append(batch)
        end = api.end_offset(connection, topic, 0, replica=old_api.CONSUMER)
        yield answer, end, fetch(connection, topic, max(0, end + rng.randint(-4, 1)))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_model_keeps_its_log_as_kafka_does(cluster, compare, seed):
    answers = compare(log_script, seed, lambda topic: cluster.leader(topic).direct)

    assert {error for (error, _, _), _, _ in answers} >= {0, 45, 47}
    assert any(append_time > 0 for (_, _, append_time), _, _ in answers), "no repeat was recognised"


# --- What a fleet asks ---


def describe_producers(connection, topic, partition):
    request = Writer(flexible=True).count(1).string(topic).count(1).int32(partition).tags().tags()
    answer = connection.call(DESCRIBE_PRODUCERS, 0, request)

    def producer():
        # Its ID, epoch, last sequence and last timestamp; then two fields of transactions.
        state = answer.int64(), answer.int32(), answer.int32(), answer.int64()
        return *state, answer.int32(), answer.int64(), answer.uvarint()

    answer.int32()
    error, _ = api.skip_to_partition(answer).int16(), answer.nullable_string()
    return error, sorted(answer.array(producer))


def offset_at(connection, topic, timestamp):
    request = api.one_partition(Writer().int32(old_api.CONSUMER), topic, 0).int64(timestamp)
    answer = api.skip_to_partition(connection.call(Api.LIST_OFFSETS, 1, request))
    return answer.int16(), answer.int64(), answer.int64()  # error, timestamp and offset


def takeover_script(connect, topic, rng, now):
    connection, stored = connect(), []
    yield "create", api.create_topic(connection, topic, [[1]], {})
    for _ in range(60):
        batch = some_batch(rng, now, stored)
        records = [replace(r, timestamp=r.timestamp - rng.randrange(99)) for r in batch.records]
        batch = replace(batch, records=records)
        if produce(connection, topic, batch.encode(), 0)[0] == 0 and batch not in stored:
            stored.append(batch)
        yield "producers", describe_producers(connection, topic, rng.choices([0, 7], [9, 1])[0])
        yield "offset", offset_at(connection, topic, now - rng.choice([-1, rng.randrange(300)]))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_model_answers_a_new_home_as_kafka_does(cluster, compare, seed):
    answers = compare(takeover_script, seed, lambda topic: cluster.leader(topic).direct)

    assert ("create", api.Error.TOPIC_ALREADY_EXISTS) in answers
    assert any(kind == "producers" and len(found[1]) == 2 for kind, found in answers)
    assert {found[2] >= 0 for kind, found in answers if kind == "offset"} == {False, True}


# --- Groups ---


@dataclass
class Member:
    connection: Connection
    group: str
    instance: str | None = None
    id: str = ""
    generation: int = -1

    def request(self, generation, member):
        return Writer().string(self.group).int32(generation).string(member).string(self.instance)

    def send_join(self):
        request = Writer().string(self.group).int32(SESSION_MS).int32(SESSION_MS)
        request.string(self.id).string(self.instance).string("consumer")
        self.connection.send(Api.JOIN_GROUP, 5, request.count(1).string("range").blob(b""))

    def receive_join(self):
        answer = self.connection.receive()
        _, error, self.generation = answer.int32(), answer.int16(), answer.int32()
        _, leader, self.id = answer.string(), answer.string(), answer.string()
        return "join", error, self.generation, leader == self.id, answer.count()

    def join(self):
        self.send_join()
        return self.receive_join()

    def sync(self, *members):
        request = self.request(self.generation, self.id).count(len(members))
        for number, member in enumerate(members):
            request.string(member.id).blob(bytes([number]))
        answer = self.connection.call(Api.SYNC_GROUP, 3, request)
        return "sync", answer.int32(), answer.int16(), answer.blob()

    def heartbeat(self, generation, member):
        answer = self.connection.call(Api.HEARTBEAT, 3, self.request(generation, member))
        answer.int32()
        return answer.int16()

    def commit(self, generation, member, topic, offset):
        request = api.one_partition(self.request(generation, member), topic, 0)
        answer = self.connection.call(
            Api.OFFSET_COMMIT, 7, request.int64(offset).int32(-1).string("")
        )
        answer.int32()
        return api.skip_to_partition(answer).int16()

    def leave(self):
        request = Writer().string(self.group).count(1).string(self.id).string(self.instance)
        answer = self.connection.call(Api.LEAVE_GROUP, 3, request)
        return "leave", answer.int32(), answer.int16()

    def try_requests(self, rng, topic):
        """Those that never wait, with a right or a wrong generation and member ID."""
        for _ in range(8):
            generation = rng.choice([self.generation] * 3 + [self.generation + 1, -1])
            member = rng.choice([self.id] * 3 + ["nobody", ""])
            asked = generation - self.generation, member == self.id, bool(member)
            yield "heartbeat", asked, self.heartbeat(generation, member)
            yield "commit", asked, self.commit(generation, member, topic, rng.randint(-2, 99))
            yield "committed", old_api.fetch_offset(self.connection, 1, self.group, topic).offset

    def get_id(self):
        if not self.instance:
            assert self.join()[1] == MEMBER_ID_REQUIRED


def group_script(connect, topic, rng, now):
    first = Member(connect(), topic, rng.choice([None, "first"]))
    second = Member(connect(), topic, rng.choice([None, "second", "second"]))
    yield from first.try_requests(rng, topic)
    first.get_id()
    yield first.join()
    yield from first.try_requests(rng, topic)
    yield first.sync(first)
    yield from first.try_requests(rng, topic)

    second.get_id()
    second.send_join()
    wait_for("the rebalance", lambda: first.heartbeat(first.generation, first.id) == REBALANCING)
    yield from first.try_requests(rng, topic)
    yield first.join()
    yield second.receive_join()
    yield from second.try_requests(rng, topic)
    yield first.sync(first, second)
    yield second.sync()

    if second.instance:
        replaced, second = second, Member(connect(), topic, second.instance)
        yield second.join()
        yield second.sync()
        yield from replaced.try_requests(rng, topic)
    yield from second.try_requests(rng, topic)
    yield second.leave()
    yield from second.try_requests(rng, topic)
    yield from first.try_requests(rng, topic)
    yield first.join()
    yield first.leave()
    yield from first.try_requests(rng, topic)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_model_coordinates_a_group_as_kafka_does(cluster, compare, seed):
    answers = compare(group_script, seed, lambda topic: cluster.coordinator(topic).direct)

    assert {answer[2] for answer in answers if answer[0] == "commit"} >= {0, 22, 25}
