"""An input topic, a group and an output topic, and what became of the inputs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import confluent_kafka

from rig import api
from rig.checker import read_log
from rig.cluster import Cluster
from rig.proxy import Config
from rig.records import Batch, Record
from rig.wait import PATIENCE, wait_for

_BATCH_RECORDS = 1000
_COMMIT_MARKER = b"\0\0\0\1"


@dataclass
class Outputs:
    """The records of a topic, by the fate of their transaction."""

    plain: list[Record] = field(default_factory=list)
    committed: list[Record] = field(default_factory=list)
    aborted: list[Record] = field(default_factory=list)
    open: list[Record] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    inputs: int
    lost: int
    duplicated: int
    aborted: int

    @property
    def is_exactly_once(self) -> bool:
        return not (self.lost or self.duplicated)

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in vars(self).items())


class Pipeline:
    def __init__(
        self,
        cluster: Cluster,
        name: str,
        *,
        partitions: int = 1,
        keyed: bool = False,
        output_configs: Mapping[str, object] | None = None,
    ):
        self.cluster = cluster
        self.keyed = keyed
        self.partitions = range(partitions)
        self.input = cluster.create_topic(f"{name}-in", partitions=partitions)
        self.output = cluster.create_topic(
            f"{name}-out", partitions=partitions, configs=output_configs
        )
        self.group = self.input.replace("-in-", "-")
        self.inputs: list[bytes] = []
        cluster.coordinator(self.group)

    def config(self, **settings: object) -> Config:
        """Its [group] section. In `settings`, _ stands for a dot."""
        keys = {
            "commit": "transaction",
            "outputs": self.output,
            "producer.client.id": self.output,
            "rewind.quiet": "0s",
        }
        return {f"group {self.group}": keys | {k.replace("_", "."): v for k, v in settings.items()}}

    def holding(self, mode: str, delay: str, **settings: object) -> Config:
        """The same for commit = delay or trace."""
        keys = {"rewind_quiet": None, "trace_id": "key" if mode == "trace" else None}
        return self.config(commit=mode, commit_delay=delay, **keys | settings)

    def feed(self, count: int, size: int = 0) -> None:
        """Spreads further inputs over the partitions. Each has another value, and key if any."""
        values = [b"%*d" % (size, len(self.inputs) + n) for n in range(count)]
        self.inputs += values
        for index in self.partitions:
            share = values[index :: len(self.partitions)]
            records = [Record(value, value if self.keyed else None) for value in share]
            with api.connect_to_leader(self.cluster.direct, self.input, index) as leader:
                for start in range(0, len(records), _BATCH_RECORDS):
                    batch = Batch(records[start : start + _BATCH_RECORDS])
                    api.check(api.produce(leader, self.input, batch, partition=index).error)

    @property
    def committed(self) -> int:
        """The sum of the group's offsets."""
        offsets = (self.cluster.committed(self.group, self.input, n) for n in self.partitions)
        return sum(max(offset, 0) for offset in offsets)

    def wait_until_committed(self) -> None:
        wait_for(f"the last commit of {self.group}", lambda: self.committed == len(self.inputs))

    def outputs(self) -> Outputs:
        outputs = Outputs()
        for batches in read_log(self.cluster, self.output).partitions.values():
            pending: dict[int, list[Record]] = defaultdict(list)
            for batch in batches:
                if batch.control:
                    commits = batch.records[0].key == _COMMIT_MARKER
                    fate = outputs.committed if commits else outputs.aborted
                    fate += pending.pop(batch.producer_id, [])
                else:
                    fate = pending[batch.producer_id] if batch.transactional else outputs.plain
                    fate += batch.records
            outputs.open += [record for records in pending.values() for record in records]
        return outputs

    def settled_outputs(self) -> Outputs:
        """Waits until no transaction is open."""
        return wait_for(
            f"the markers in {self.output}",
            lambda: None if (outputs := self.outputs()).open else outputs,
        )

    def outcome(self) -> Outcome:
        """Waits for the group to reach the end, and counts what a read_committed consumer gets."""
        self.wait_until_committed()
        outputs = self.settled_outputs()
        values = self._read_committed(len(outputs.plain) + len(outputs.committed))
        assert set(values) <= set(self.inputs)
        lost = len(self.inputs) - len(set(values))
        return Outcome(len(self.inputs), lost, len(values) - len(set(values)), len(outputs.aborted))

    def _read_committed(self, at_least: int) -> list[bytes | None]:
        """Consumers see a marker a moment after it is written, so the first end may be early."""
        consumer = confluent_kafka.Consumer(
            {
                "bootstrap.servers": str(self.cluster.direct),
                "group.id": "checker",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
            }
        )
        consumer.assign(
            [confluent_kafka.TopicPartition(self.output, n, 0) for n in self.partitions]
        )
        values: list[bytes | None] = []
        at_end: dict[int | None, bool] = dict.fromkeys(self.partitions, False)
        while len(values) < at_least or not all(at_end.values()):
            message = consumer.poll(PATIENCE)
            assert message is not None, f"{len(values)} of {at_least} records in {self.output}"
            at_end[message.partition()] = bool(message.error())
            if not message.error():
                values.append(message.value())
        consumer.close()
        return values
