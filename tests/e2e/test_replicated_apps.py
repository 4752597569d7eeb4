"""Two replicas of an auto-committing app get exactly-once from trace, IDs and the filter."""

from collections import Counter

import pytest

from rig import api
from rig.fleet import Fleet
from rig.ids import by_header
from rig.pipeline import Pipeline
from rig.records import Batch, Record
from rig.transformer import Habits

LIBRARIES = ("librdkafka", "java")
long = pytest.mark.long


class Sidecars:
    """Each replica has an instance of its own."""

    def __init__(self, lab, config):
        self.instances = [lab.proxy(config) for _ in LIBRARIES]
        self.entrances = [each.address for each in self.instances]

    def lose_disk(self, replica):
        self.instances[replica].destroy()
        self.instances[replica].start()


class BehindFleet:
    def __init__(self, lab, config):
        self.fleet = lab.keep(Fleet(lab, config, relayed=True, entrances=len(LIBRARIES)))
        self.entrances = self.fleet.entrances

    def lose_disk(self, replica):
        home = self.fleet.home_of(self.entrances[replica].host)
        home.destroy()
        self.fleet.settle()
        self.fleet.start(home)


def recipe(pipeline, scope):
    is_filtered = str(scope == "cluster").lower()
    ids = by_header(pipeline.output, scope, message_id="key", message_id_filter=is_filtered)
    return ids | pipeline.holding("trace", "8s")


def read_through(lab, bootstrap, pipeline):
    """A last record in each partition shows that the reader has had all the others."""
    reader = lab.consumer("librdkafka", bootstrap, pipeline.output)
    for index in pipeline.partitions:
        with api.connect_to_leader(lab.cluster.direct, pipeline.output, index) as leader:
            batch = Batch([Record(b"end")])
            api.check(api.produce(leader, pipeline.output, batch, partition=index).error)
    reader.wait_for("the ends", lambda: reader.values.count(b"end") == len(pipeline.partitions))
    reader.kill()
    return Counter(value for value in reader.values if value != b"end")


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("deployment", "total", "kills"),
    [
        (Sidecars, 3000, 2),
        pytest.param(Sidecars, 30_000, 10, marks=long),
        pytest.param(BehindFleet, 30_000, 10, marks=long),
    ],
)
def test_a_reader_gets_each_output_once(lab, cluster, measured, deployment, total, kills):
    names = ("protected", "instance", "plain")
    pipelines = [Pipeline(cluster, name, partitions=4, keyed=True) for name in names]
    protected, per_instance, plain = pipelines
    proxies = deployment(lab, recipe(protected, "cluster") | recipe(per_instance, "instance"))
    # A kill loses more the sooner it follows a commit, and repeats more the later.
    habits = {
        each: Habits(buffer=200, commit_ms=200 if each is plain else 2000) for each in pipelines
    }
    replicas = [
        [lab.transformer(entrance, each, habits[each], library) for each in pipelines]
        for library, entrance in zip(LIBRARIES, proxies.entrances, strict=True)
    ]

    def is_busy(app):
        if app.in_hand == 0 and len(app.pipeline.inputs) < total:
            app.pipeline.feed(20)
        return app.in_hand > 0 and app.events["finished"] > 0

    for turn in range(kills):
        victims = replicas[turn % 2]
        for app in victims:
            app.wait_for("its first output", lambda app=app: is_busy(app) or app.events["finished"])
        for app in victims:
            done = app.events["finished"]
            app.pipeline.feed(total * 3 // 4 // kills)
            app.wait_for("outputs", lambda app=app, done=done: app.events["finished"] > done + 150)
            app.restart()
        if turn % 3 != 2:
            proxies.lose_disk(turn % 2)

    for pipeline in pipelines:
        pipeline.feed(max(total - len(pipeline.inputs), 0))
    for pipeline in pipelines:
        pipeline.wait_until_committed()
    for app in (*replicas[0], *replicas[1]):
        app.wait_for("an empty buffer", lambda app=app: app.in_hand == 0)
        assert not app.events["failed"]
    lost, duplicated = {}, {}
    for pipeline in pipelines:
        copies = read_through(lab, proxies.entrances[0], pipeline)
        lost[pipeline] = len(set(pipeline.inputs) - set(copies))
        duplicated[pipeline] = copies.total() - len(copies)
        stored = len(lab.log(pipeline.output).records) - len(pipeline.partitions)
        figures = f"{lost[pipeline]:,} lost, {duplicated[pipeline]:,} duplicated, {stored:,} stored"
        measured(pipeline.group, f"{len(pipeline.inputs):,} inputs, {figures}")
    for app in (*replicas[0], *replicas[1]):
        app.kill()

    assert (lost[protected], duplicated[protected]) == (0, 0)
    assert lost[per_instance] == 0 < duplicated[per_instance]
    assert lost[plain] > 0
