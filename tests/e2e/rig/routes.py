"""The same consuming app, directly and under each mode of a [group]."""

from concurrent.futures import ThreadPoolExecutor

from rig import api
from rig.admin import watched
from rig.lab import Lab
from rig.mover import Mover
from rig.net import Address
from rig.pipeline import Pipeline
from rig.wire import Api, Connection, Writer

MODES = ("transaction", "delay", "trace")
ROUTES = ("direct", *MODES)
COUNT = 20


class Routes:
    """A pipeline with COUNT inputs for each route. The direct one comes first, as the control."""

    def __init__(self, lab: Lab, delay: str, partitions: int = 1):
        def make(route: str) -> Pipeline:
            pipeline = Pipeline(lab.cluster, route, keyed=True, partitions=partitions)
            pipeline.feed(COUNT * partitions)
            return pipeline

        with ThreadPoolExecutor() as pool:
            self.pipelines = dict(zip(ROUTES, pool.map(make, ROUTES), strict=True))
        config = dict(self.pipelines["transaction"].config(commit_delay=delay))
        for mode in ("delay", "trace"):
            config |= self.pipelines[mode].holding(mode, delay)
        self.lab, self.proxy = lab, lab.proxy(watched(config))

    def start(self, library: str, **options: object) -> dict[str, Mover]:
        return {
            route: self.lab.mover(library, self._address(route), pipeline, **options)
            for route, pipeline in self.pipelines.items()
        }

    def feed(self, count: int) -> None:
        for pipeline in self.pipelines.values():
            pipeline.feed(count)

    def set_offsets(self, offset: int) -> None:
        for each in self.pipelines.values():
            with Connection(each.cluster.coordinator(each.group).direct) as tool:
                request = Writer().string(each.group).int32(-1).string("").int64(-1)
                api.one_partition(request, each.input, 0).int64(offset).string("")
                api.check(api.skip_to_partition(tool.call(Api.OFFSET_COMMIT, 2, request)).int16())

    def trim(self, before: int) -> None:
        for each in self.pipelines.values():
            with api.connect_to_leader(each.cluster.direct, each.input) as leader:
                api.delete_records(leader, each.input, before=before)

    def _address(self, route: str) -> str | Address:
        return self.lab.cluster.relayed if route == "direct" else self.proxy.address
