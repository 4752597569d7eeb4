"""Reads a topic straight from the brokers, and holds it against what a producer was told."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from rig import api
from rig.cluster import Cluster
from rig.producer import Position, Producer
from rig.records import Batch, Record
from rig.wire import Connection

_SEQUENCE_RANGE = 2**31
_Counts = tuple[int, int, int, int]  # stored, lost, duplicated, reordered


@dataclass(frozen=True)
class Log:
    partitions: dict[int, list[Batch]]

    @property
    def batches(self) -> list[Batch]:
        """All batches but transaction markers, partition by partition."""
        return [b for batches in self.partitions.values() for b in batches if not b.control]

    @property
    def records(self) -> list[Record]:
        return [record for batch in self.batches for record in batch.records]

    @property
    def values(self) -> list[bytes | None]:
        return [record.value for record in self.records]

    def by_position(self) -> dict[Position, Record]:
        return {
            Position(partition, record.offset): record
            for partition, batches in self.partitions.items()
            for batch in batches
            if not batch.control
            for record in batch.records
        }

    def sequence_breaks(self) -> list[str]:
        """Describes each batch that has no producer ID, or does not follow on its predecessor."""
        return [
            f"partition {partition}, before offset {batch.next_offset}: {problem}"
            for partition, batches in self.partitions.items()
            for batch, problem in _sequence_breaks(batches)
        ]


@dataclass(frozen=True)
class Verdict:
    acknowledged: int
    failed: int
    stored: int
    lost: int  # acknowledged, but not in the log
    duplicated: int  # copies beyond the first
    reordered: int  # first copies that stand behind a later record in their partition
    misplaced: int  # acknowledged with an offset that holds something else
    miscounted: int = 0  # likewise, but the client counted on from an answer with the offset -1

    @property
    def is_exactly_once(self) -> bool:
        return not (self.lost or self.duplicated or self.reordered or self.misplaced)

    def since(self, earlier: "Verdict") -> "Verdict":
        return Verdict(*(count - getattr(earlier, name) for name, count in vars(self).items()))

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in vars(self).items())


def read_log(cluster: Cluster, topic: str, known: Log | None = None) -> Log:
    """What is `known` from an earlier reading is not fetched again."""

    def read() -> Log | None:
        metadata = cluster.metadata(topic)
        partitions = {}
        for index in sorted(metadata.topics[topic]):
            with Connection(metadata.leader(topic, index)) as leader:
                start = known.partitions[index] if known else []
                partitions[index] = _read_partition(leader, topic, index, start)
        return Log(partitions) if partitions else None

    return cluster.retry(f"the log of {topic}", read)


def count_records(cluster: Cluster, topic: str) -> int:
    """Needs only the end offsets, so it suits a long log."""
    metadata = cluster.metadata(topic)
    total = 0
    for index in metadata.topics[topic]:
        with Connection(metadata.leader(topic, index)) as leader:
            total += api.end_offset(leader, topic, index)
    return total


def judge(log: Log, producer: Producer) -> Verdict:
    stored = log.by_position()
    workload = producer.workload
    wrong = {
        index
        for index, position in producer.acknowledged.items()
        if position.offset >= 0
        and (
            position not in stored
            or stored[position].value != workload.value(producer.client_id, index)
        )
    }
    miscounted = len(wrong & _counted_on(producer.acknowledged, wrong))
    misplaced = len(wrong) - miscounted
    count = _count_constant if workload.payload else _count_numbered
    copies, lost, duplicated, reordered = count(stored, producer)
    acknowledged, failed = len(producer.acknowledged), len(producer.failed)
    return Verdict(acknowledged, failed, copies, lost, duplicated, reordered, misplaced, miscounted)


def _counted_on(reports: Mapping[int, Position], wrong: set[int]) -> set[int]:
    """The records in a run of -1, 0, 1... sarama can report two batches' records in turns."""
    found = set()
    due: Counter[tuple[int, int]] = Counter()
    for index, (partition, offset) in reports.items():
        if offset == -1 or due[partition, offset] > 0:
            found.add(index)
            due[partition, offset] -= 1
            due[partition, offset + 1] += 1
        elif index in wrong:
            due.clear()
    return found


def _read_partition(
    leader: Connection, topic: str, partition: int, start: list[Batch]
) -> list[Batch]:
    end = api.end_offset(leader, topic, partition)
    batches = list(start)
    while (offset := batches[-1].next_offset if batches else 0) < end:
        batches += api.fetch(leader, topic, partition, offset)
    return batches


def _count_numbered(stored: dict[Position, Record], producer: Producer) -> _Counts:
    prefix = f"{producer.client_id}:".encode()
    copies: Counter[int] = Counter()
    highest: dict[int, int] = defaultdict(int)
    reordered = 0
    for (partition, _), record in stored.items():
        if record.value and record.value.startswith(prefix):
            index = int(record.value[len(prefix) :].partition(b":")[0])
            copies[index] += 1
            reordered += copies[index] == 1 and index < highest[partition]
            highest[partition] = max(highest[partition], index)
    lost = len(producer.acknowledged.keys() - copies.keys())
    return copies.total(), lost, copies.total() - len(copies), reordered


def _count_constant(stored: dict[Position, Record], producer: Producer) -> _Counts:
    """Equal records cannot be told apart, so only their number can be wrong."""
    payload = producer.workload.payload.encode()
    copies = sum(record.value == payload for record in stored.values())
    lost = max(0, len(producer.acknowledged) - copies)
    return copies, lost, max(0, copies - producer.reported), 0


def _sequence_breaks(batches: list[Batch]) -> list[tuple[Batch, str]]:
    breaks = []
    expected: dict[int, tuple[int, int]] = {}
    for batch in (batch for batch in batches if not batch.control):
        epoch, sequence = expected.get(batch.producer_id, (-1, 0))
        if batch.producer_id < 0:
            breaks.append((batch, "no producer ID"))
        elif batch.epoch < epoch:
            breaks.append((batch, f"epoch {batch.epoch} after {epoch}"))
        elif batch.sequence != (due := sequence if batch.epoch == epoch else 0):
            breaks.append((batch, f"sequence {batch.sequence} instead of {due}"))
        following = (batch.sequence + len(batch.records)) % _SEQUENCE_RANGE
        expected[batch.producer_id] = (batch.epoch, following)
    return breaks
