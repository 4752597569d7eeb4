"""Every client under several settings at once, so that one fault schedule serves them all."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from enum import Enum

from rig.checker import Log, Verdict, judge, read_log
from rig.fleet import Fleet
from rig.lab import Lab
from rig.producer import Producer, Workload
from rig.proxy import Proxy


class Route(Enum):
    """The value starts the topic's name, by which the proxy picks the settings."""

    DEFAULT = "default"
    CONTENT = "content"
    CONTROL = "observe"
    CONSTANT = "constant"  # equal records throughout, with retry.match = unacknowledged


ROUTE_SETTINGS = {
    f"topic {Route.CONTENT.value}-*": {"retry.match": "content"},
    f"topic {Route.CONTROL.value}-*": {"dedup": "observe"},
    f"topic {Route.CONSTANT.value}-*": {"retry.match": "unacknowledged"},
}

Member = tuple[str, Route]


def _workload_of(client: str, route: Route, workload: Workload) -> Workload:
    if route is Route.CONSTANT:
        return replace(workload, payload="heartbeat", keys=1)
    # Now and then its retries are shuffled, which by default is safe only if no key repeats.
    if route is Route.DEFAULT and client.startswith("sarama"):
        return replace(workload, keys=workload.count)
    return workload


class Lineup:
    """Held producers, each with a topic of its own. The proxy must have ROUTE_SETTINGS."""

    def __init__(
        self,
        lab: Lab,
        proxy: Proxy | Fleet,
        members: Iterable[Member],
        workload: Workload,
        partitions: int,
    ):
        def enlist(client: str, route: Route) -> Producer:
            topic = lab.cluster.create_topic(f"{route.value}-{client}", partitions=partitions)
            own = _workload_of(client, route, workload)
            return lab.producer(client, proxy.address, own, topic=topic, held=True)

        with ThreadPoolExecutor(4) as pool:
            started = {member: pool.submit(enlist, *member) for member in members}
        self.members = {member: producer.result() for member, producer in started.items()}
        self.logs: dict[Member, Log] = {}
        self._cluster = lab.cluster
        self._totals = dict.fromkeys(self.members, Verdict(0, 0, 0, 0, 0, 0, 0))

    @property
    def producers(self) -> list[Producer]:
        return list(self.members.values())

    def verdicts(self) -> dict[Member, Verdict]:
        """Judges what has happened since the last call."""
        earlier = self._totals.copy()
        for member, producer in self.members.items():
            self.logs[member] = read_log(self._cluster, producer.topic, self.logs.get(member))
            self._totals[member] = judge(self.logs[member], producer)
        return {member: total.since(earlier[member]) for member, total in self._totals.items()}
