"""Seeded stories are played directly and through the proxy, and must come out alike.

Each route has its own copy of a story's topic. What may differ is a row of the manual's table.
"""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from rig import api, messages, old_api
from rig.api import Error
from rig.cluster import Cluster
from rig.lab import Lab, on_each_routing
from rig.odd_batches import MAX_MESSAGE_BYTES, ODD, ORDINARY
from rig.pki import SNI_DOMAIN
from rig.process import ROOT
from rig.proxy import LISTENER
from rig.records import Batch, Record, fine_timestamp
from rig.routes import COUNT, Routes
from rig.sni import named_connection, sni_config
from rig.wait import wait_for
from rig.wire import Connection

# Far more than a busy machine adds, and less than any timeout of the proxy's.
SOON = 15.0
LEADER, FOLLOWER, SPARE = 2, 3, 1
TOPIC_CONFIGS = [
    {},
    {"cleanup.policy": "compact"},
    {"message.timestamp.type": "LogAppendTime"},
    {"compression.type": "gzip"},
]
MISSING = Error.UNKNOWN_TOPIC_OR_PARTITION
MALFORMED = (Error.CORRUPT_MESSAGE, Error.INVALID_RECORD)
NO_LEADER = (Error.LEADER_NOT_AVAILABLE, Error.NOT_LEADER)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def differences_in_manual():
    section = (ROOT / "docs/clients.md").read_text().split("## Differences from a direct")[1]
    return set(re.findall(r"^\| \*\*(.+?):?\*\*", section.split("\n## ")[0], re.MULTILINE))


@pytest.fixture(scope="module")
def cluster(pytestconfig, tmp_path_factory):
    """Broker 1 is the only controller, so the other two can both stop."""
    folder, version = tmp_path_factory.mktemp("kafka-differential"), pytestconfig.getoption("kafka")
    with Cluster(folder, size=1, version=version) as cluster:
        cluster.add_broker()
        cluster.add_broker()
        yield cluster


@pytest.fixture
def lab(cluster, tmp_path, routing):
    cluster.start()
    with Lab(cluster, tmp_path, routing) as lab:
        yield lab


# --- Producers ---


class Write(NamedTuple):
    kind: str
    partition: int
    acks: int
    data: bytes


class Answer(NamedTuple):
    error: int
    offset: int


class Route:
    """A client that keeps its connections and its idea of the leaders until it gets an error."""

    def __init__(self, name, bootstrap, topic, dial=Connection):
        self.name, self.bootstrap, self.topic, self.dial = name, bootstrap, topic, dial
        self.leaders, self.connections = {}, {}

    def connect(self, partition):
        """For a partition that has no leader, it asks the broker that is always there."""
        if partition not in self.leaders:
            with self.dial(self.bootstrap, "rig") as connection:
                metadata = api.metadata_on(connection, self.topic)
            known = metadata.topics[self.topic].get(partition)
            address = metadata.brokers.get(known and known.leader)
            self.leaders[partition] = address or metadata.brokers[min(metadata.brokers)]
        address = self.leaders[partition]
        if address not in self.connections:
            self.connections[address] = self.dial(address, self.topic)
        return self.connections[address]

    def write(self, write):
        connection = self.connect(write.partition)
        options = {"partition": write.partition, "acks": write.acks}
        produced = api.produce(connection, self.topic, write.data, **options)
        if produced.error:
            del self.leaders[write.partition]
        return Answer(produced.error, produced.offset)

    def read(self, partition, offset):
        """Returns the records, or an error."""
        self.leaders.pop(partition, None)
        try:
            batches = api.fetch(self.connect(partition), self.topic, partition, offset, wait_ms=0)
        except api.KafkaError as error:
            return error.code
        return [record for batch in batches for record in batch.records if record.offset >= offset]

    def hang_up(self):
        self.leaders.clear()
        while self.connections:
            self.connections.popitem()[1].close()


def excuse(write, route, expected, got):
    """The manual's row for an answer that differs, or None."""
    is_odd = write.kind in ODD
    if expected in NO_LEADER:
        return "An old leader"
    if got == Error.NOT_ENOUGH_REPLICAS and write.acks == 1 and route.name != "client":
        return "Too few replicas for `acks=1`"
    if is_odd and got in MALFORMED and expected in (MISSING, Error.NOT_ENOUGH_REPLICAS):
        return "Two faults at once"
    if write.kind == "format 1" and expected == Error.INVALID_RECORD:
        return "An old format in a new request"
    if write.kind == "a batch and a half" and got == Error.INVALID_RECORD:
        return "Part of a second batch"
    if "codec" in write.kind and (expected, got) == (-1, Error.INVALID_RECORD):
        return "Records that do not decompress"
    return None


class Story:
    def __init__(self, seed, cluster, bootstraps):
        self.rng, self.cluster = random.Random(seed), cluster
        self.routes = [
            Route(name, at, f"story-{seed}-{name}", dial) for name, (at, dial) in bootstraps.items()
        ]
        self.configs = TOPIC_CONFIGS[seed % len(TOPIC_CONFIGS)] | {
            "max.message.bytes": MAX_MESSAGE_BYTES,
            "min.insync.replicas": 2,
        }
        self.has_append_time = "message.timestamp.type" in self.configs
        self.partitions = 0
        self.errors, self.excuses, self.findings = set(), set(), []

    # Steps of the clients

    def some_records(self):
        count, now = self.rng.randint(2, 4), fine_timestamp()
        return [Record(*(self.rng.randbytes(12) for _ in "vk"), (), now) for _ in range(count)]

    def some_write(self, kind=None, partition=None, acks=None):
        kind = kind or self.rng.choice([*self.rng.choice([ORDINARY, ODD])])
        if partition is None:
            partition = self.rng.choices(range(self.partitions + 1), [6] * self.partitions + [1])[0]
        data = (ORDINARY | ODD)[kind](self.some_records())
        return Write(kind, partition, acks or self.rng.choice([1, -1]), data)

    def write(self, *arguments, **options):
        write = self.some_write(*arguments, **options)
        answers, times = zip(*(timed(route.write, write) for route in self.routes), strict=True)
        self.errors.add(answers[0].error)
        for route, got, took in zip(self.routes, answers, times, strict=True):
            if took > times[0] + SOON:
                self.findings.append(f"{route.topic}: {write[:3]} took {took:.0f} s")
            if got != answers[0]:
                self.judge(write, route, answers[0], got)
        self.even_out(write, answers)

    def judge(self, write, route, expected, got):
        if expected.error != got.error and (row := excuse(write, route, expected.error, got.error)):
            self.excuses.add(row)
        else:
            self.findings.append(f"{route.topic}: {write[:3]} got {got}, directly {expected}")

    def even_out(self, write, answers):
        """What one route has stored is added to the others, so that later offsets compare."""
        if all(answer.error for answer in answers):
            return
        if write.kind == "format 1":
            records = [*messages.decode(1, write.data)]
            write = write._replace(data=Batch(records).encode())
        for route, answer in zip(self.routes, answers, strict=True):
            if answer.error:
                self.write_directly(route.topic, write._replace(acks=1))

    def write_directly(self, topic, write):
        route = Route("direct", self.cluster.direct, topic)
        wait_for(f"a write to {topic}", lambda: route.write(write).error == Error.NONE)
        route.hang_up()

    def write_some(self):
        for _ in range(self.rng.randint(3, 8)):
            self.write()

    def read(self):
        """From the start, and from anywhere up to beyond the end."""
        for partition in range(self.partitions + 1):
            for offset in (0, self.rng.randrange(40)):
                expected, *others = (route.read(partition, offset) for route in self.routes)
                for route, got in zip(self.routes[1:], others, strict=True):
                    self.compare(f"{route.topic}-{partition} from {offset}", expected, got)

    def compare(self, where, expected, got):
        if isinstance(expected, int) or isinstance(got, int) or len(expected) != len(got):
            if got != expected:
                self.findings.append(f"{where}: {got!s:.200}, directly {expected!s:.200}")
            return
        for direct, proxied in zip(expected, got, strict=True):
            if direct.timestamp == -1 and proxied.timestamp > 0:
                self.excuses.add("No timestamp")
            elif direct.timestamp != proxied.timestamp and not self.has_append_time:
                self.findings.append(f"{where}: {proxied}, directly {direct}")
            if content(direct) != content(proxied):
                self.findings.append(f"{where}: {proxied}, directly {direct}")

    def hang_up(self):
        for route in self.routes:
            route.hang_up()

    # Steps of an administrator

    def administer(self, action, *arguments):
        with Connection(self.cluster.brokers[SPARE].direct) as admin:
            for route in self.routes:
                action(admin, route.topic, *arguments)

    def settle(self, is_done):
        """Waits until every broker shows partitions that satisfy `is_done`."""
        topics = [route.topic for route in self.routes]

        def all_agree():
            views = (api.metadata(each.direct, *topics) for each in self.cluster.running_brokers)
            return all(is_done(view.topics[topic]) for view in views for topic in topics)

        self.cluster.retry(f"the brokers to agree on {topics}", all_agree)

    def wait_until_visible(self):
        def is_visible(topic, partition):
            with api.connect_to_leader(self.cluster.direct, topic, partition) as leader:
                visible = api.end_offset(leader, topic, partition, replica=old_api.CONSUMER)
                return visible == api.end_offset(leader, topic, partition)

        every = [(route.topic, index) for route in self.routes for index in range(self.partitions)]
        self.cluster.retry("the high watermarks", lambda: all(is_visible(*tp) for tp in every))

    def wait_until_replicated(self):
        self.settle(lambda partitions: len(partitions) == self.partitions)
        for route in self.routes:
            self.cluster.wait_until_in_sync(route.topic)
        self.wait_until_visible()

    def create(self, partitions=None):
        self.partitions = partitions or self.rng.randint(1, 3)
        layout = [[LEADER, FOLLOWER]] * self.partitions
        self.administer(lambda *to: api.check(api.create_topic(*to, layout, self.configs)))
        self.wait_until_replicated()

    def recreate(self):
        self.administer(api.delete_topic)
        self.settle(lambda partitions: not partitions)
        if self.rng.random() < 0.7:
            self.write_some()
        self.create()

    def grow(self):
        self.administer(api.add_partition, self.partitions, [LEADER, FOLLOWER])
        self.partitions += 1
        self.wait_until_replicated()

    def reassign(self, replicas):
        self.administer(api.reassign, 0, replicas)
        self.settle(lambda partitions: partitions[0].replicas == replicas)
        self.wait_until_replicated()

    def move_and_return(self):
        """The leader is no replica for a while, so the clients' idea of it is wrong twice."""
        for replicas in ([FOLLOWER, SPARE], [LEADER, FOLLOWER]):
            self.reassign(replicas)
            self.write_some()

    # The plot

    def begin(self):
        self.create()
        for kind in self.rng.sample([*ODD, *ORDINARY], len(ODD) + len(ORDINARY)):
            self.write(kind, partition=0)
        changes = [self.recreate, self.grow, self.move_and_return]
        for change in [*self.rng.sample(changes, len(changes)), self.recreate]:
            self.wait_until_replicated()
            self.read()
            change()
            self.write_some()
        self.wait_until_replicated()
        self.read()

    def lack_replicas(self):
        self.hang_up()
        self.settle(lambda partitions: all(p.in_sync == [LEADER] for p in partitions.values()))
        self.write("none", partition=0, acks=-1)
        self.write("none", partition=0, acks=1)
        self.write_some()
        self.read()

    def write_without_follower(self):
        """These records are acknowledged and read, and the election will lose them."""
        for route in self.routes:
            api.set_topic_config(self.cluster.direct, route.topic, "min.insync.replicas", 1)
        for partition in range(self.partitions):
            write = self.some_write("none", partition, acks=-1)
            for route in self.routes:
                self.write_directly(route.topic, write)
        self.write("none", partition=0, acks=-1)
        self.write_some()
        self.read()

    def elect_the_follower(self):
        self.hang_up()
        self.settle(lambda partitions: all(p.leader < 0 for p in partitions.values()))
        for partition in range(self.partitions):
            self.administer(api.elect_unclean, partition)
        self.settle(lambda partitions: all(p.leader == FOLLOWER for p in partitions.values()))

    def end(self):
        self.wait_until_replicated()
        self.read()
        self.write("none", partition=0, acks=-1)
        self.write_some()
        self.wait_until_replicated()
        self.read()
        self.hang_up()


def content(record):
    return record.offset, record.key, record.value, record.headers


def timed(action, *arguments):
    began = time.monotonic()
    return action(*arguments), time.monotonic() - began


@pytest.mark.parametrize("seeds", [range(4), long(range(4, 28))], ids=str)
def test_producers_and_their_topics_fare_alike(lab, cluster, pki, seeds, measured):
    def all_play(step):
        with ThreadPoolExecutor(len(stories)) as pool:
            list(pool.map(step, stories))

    def dial_by_name(address, client_id):
        return named_connection(sni.address, address.host, pki, client_id)

    sni = lab.proxy(sni_config(pki))
    bootstraps = {
        "direct": (cluster.brokers[SPARE].direct, Connection),
        "default": (lab.proxy().address, Connection),
        "client": (lab.proxy({LISTENER: {"acks": "client"}}).address, Connection),
        "single": (lab.proxy({LISTENER: {"routing": "single"}}).address, Connection),
        "sni": (sni.address._replace(host=f"broker-bootstrap.{SNI_DOMAIN}"), dial_by_name),
    }
    stories = [Story(seed, cluster, bootstraps) for seed in seeds]

    all_play(Story.begin)
    cluster.brokers[FOLLOWER].stop()
    all_play(Story.lack_replicas)
    all_play(Story.write_without_follower)
    cluster.brokers[LEADER].stop()
    cluster.brokers[FOLLOWER].launch()
    wait_for("the follower", lambda: FOLLOWER in cluster.metadata().brokers)
    all_play(Story.elect_the_follower)
    cluster.start()
    all_play(Story.end)

    errors = set().union(*(story.errors for story in stories))
    measured("errors met directly", sorted(errors))
    findings = [finding for story in stories for finding in story.findings]
    assert not findings, "\n".join(findings)
    assert errors >= {-1, 0, 2, 3, 6, 10, 19, 32, 87}
    assert set().union(*(story.excuses for story in stories)) == differences_in_manual()


# --- Consumers ---


class Readers:
    """After each step, every mode's app must have read what the direct one has."""

    def __init__(self, lab, library, seed):
        self.rng, self.library = random.Random(seed), library
        self.routes = Routes(lab, "300ms")
        self.first, self.end = 0, COUNT
        self.start()

    def start(self):
        settings = {"group.instance.id": "one", "session.timeout.ms": 60_000}
        self.movers = self.routes.start(self.library, settings=settings)

    def stop(self):
        for mover in self.movers.values():
            mover.pipeline.wait_until_committed()
        for mover in self.movers.values():
            mover.kill()

    def tell(self, line):
        for mover in self.movers.values():
            mover.tell(line)

    def feed(self):
        self.routes.feed(count := self.rng.randint(2, COUNT))
        self.end += count

    def seek_back(self):
        self.tell(f"seek {self.rng.randrange(self.first, self.end)}")

    def seek_to_start(self):
        self.tell("seek -2")

    def seek_forward(self):
        self.tell("pause 0")
        position = self.end
        self.feed()
        self.tell(f"seek {self.rng.randrange(position + 1, self.end)}")
        self.tell("resume 0")

    def restart(self):
        self.stop()
        self.feed()
        self.start()

    def restart_behind_retention(self):
        self.stop()
        position = self.end
        self.feed()
        self.first = self.rng.randrange(position + 1, self.end)
        self.routes.trim(before=self.first)
        self.start()

    def play(self, step):
        before = {mover: len(mover.copied) for mover in self.movers.values()}
        step(self)
        (expected, _), *others = (
            timed(self.read_to_end, mover, before.get(mover, 0)) for mover in self.movers.values()
        )
        for route, (got, longer) in zip([*self.movers][1:], others, strict=True):
            assert got == expected, (route, step.__name__)
            assert longer < SOON, (route, step.__name__)

    def read_to_end(self, mover, since):
        mover.wait_for("the last input", lambda: self.end - 1 in mover.offsets()[since:])
        return mover.offsets()[since:]


MOVES = [
    Readers.feed,
    Readers.seek_back,
    Readers.seek_to_start,
    Readers.seek_forward,
    Readers.restart,
    Readers.restart_behind_retention,
]


@pytest.mark.parametrize(
    ("library", "seed"),
    [("librdkafka", 1)]
    + [long(library, seed) for library in ("librdkafka", "java") for seed in range(2, 6)],
)
@on_each_routing
def test_consumers_that_move_and_restart_read_alike(lab, library, seed):
    readers = Readers(lab, library, seed)
    for mover in readers.movers.values():
        mover.wait_for_offsets(COUNT)

    for step in readers.rng.sample(MOVES * 2, 2 * len(MOVES)):
        readers.play(step)

    for route, mover in readers.movers.items():
        mover.pipeline.wait_until_committed()
        outputs = mover.pipeline.settled_outputs()
        visible = [record.value for record in outputs.plain + outputs.committed]
        direct = readers.movers["direct"].pipeline.outputs().plain
        assert sorted(visible) == sorted(record.value for record in direct), route
