"""An app steered by hand, for one exact history of joins, fetches, outputs and commits."""

from rig import api, old_api
from rig.net import Address
from rig.pipeline import Pipeline
from rig.records import Batch, Record
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer

# Longer than any test, so it needs no heartbeats.
_SESSION_TIMEOUT_MS = 600_000


class Member:
    """The only member of a pipeline's group. It reads partition 0."""

    def __init__(self, bootstrap: Address, pipeline: Pipeline):
        self.pipeline = pipeline
        self.id, self.generation, self.position = "", -1, 0
        self._bootstrap = bootstrap
        self._connections: list[Connection] = []
        self.connect()

    def connect(self) -> None:
        self.hang_up()
        bootstrap, source, output = self._bootstrap, self.pipeline.input, self.pipeline.output
        self.coordinator = Connection(api.coordinator(bootstrap, self.pipeline.group), source)
        self.consumer = api.connect_to_leader(bootstrap, source, client_id=source)
        self.producer = api.connect_to_leader(bootstrap, output, client_id=output)
        self._connections = [self.coordinator, self.consumer, self.producer]

    def hang_up(self) -> None:
        for connection in self._connections:
            connection.close()

    def join(self, session_timeout_ms: int = _SESSION_TIMEOUT_MS, *, rejoin: bool = False) -> None:
        """As a new member, unless it is to `rejoin`. It then goes to the committed offset."""
        self.join_group(session_timeout_ms, rejoin=rejoin)
        self.send_sync()
        self.receive_sync()
        self.rewind()

    def join_group(
        self, session_timeout_ms: int = _SESSION_TIMEOUT_MS, *, rejoin: bool = False
    ) -> None:
        subscription = Writer().int16(0).count(1).string(self.pipeline.input).blob(None)
        request = Writer().string(self.pipeline.group).int32(session_timeout_ms)
        request.string(self.id if rejoin else "").string("consumer")
        request.count(1).string("range").blob(bytes(subscription.data))
        answer = self.coordinator.call(Api.JOIN_GROUP, 0, request)
        api.check(answer.int16())
        self.generation, _, _, self.id = answer.int32(), *(answer.string() for _ in range(3))

    def send_sync(self, owner: str = "") -> None:
        """As the leader, it gives the partition to `owner`, or else to itself."""
        assignment = api.one_partition(Writer().int16(0), self.pipeline.input, 0).blob(None)
        request = self._speaker().count(1).string(owner or self.id).blob(bytes(assignment.data))
        self.coordinator.send(Api.SYNC_GROUP, 0, request)

    def receive_sync(self) -> None:
        api.check(self.coordinator.receive().int16())

    def rewind(self) -> None:
        group, topic = self.pipeline.group, self.pipeline.input
        self.position = max(old_api.fetch_offset(self.coordinator, 1, group, topic).offset, 0)

    def leave(self) -> None:
        request = Writer().string(self.pipeline.group).string(self.id)
        api.check(self.coordinator.call(Api.LEAVE_GROUP, 0, request).int16())

    def heartbeat(self) -> int:
        return self.coordinator.call(Api.HEARTBEAT, 0, self._speaker()).int16()

    def fetch(self) -> list[Record]:
        batches = api.fetch(self.consumer, self.pipeline.input, 0, self.position)
        records = [r for batch in batches for r in batch.records if r.offset >= self.position]
        self.position += len(records)
        return records

    def poll(self) -> list[Record]:
        """Fetches until there are records."""
        return wait_for(f"records in {self.pipeline.input}", self.fetch)

    def write(self, records: list[Record] | Batch, partition: int = 0) -> api.Produced:
        batch = records if isinstance(records, Batch) else Batch(records)
        return api.produce(self.producer, self.pipeline.output, batch, partition=partition)

    def copy(self) -> list[Record]:
        """Polls, and writes the same records, timestamps and all."""
        api.check(self.write(records := self.poll()).error)
        return records

    def commit(self, metadata: str = "") -> int:
        self.send_commit(metadata)
        return self.receive_commit()

    def send_commit(self, metadata: str = "") -> None:
        request = api.one_partition(self._speaker(), self.pipeline.input, 0).int64(self.position)
        self.coordinator.send(Api.OFFSET_COMMIT, 1, request.int64(-1).string(metadata))

    def receive_commit(self) -> int:
        return api.skip_to_partition(self.coordinator.receive()).int16()

    def _speaker(self) -> Writer:
        return Writer().string(self.pipeline.group).int32(self.generation).string(self.id)
