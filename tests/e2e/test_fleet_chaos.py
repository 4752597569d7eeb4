"""Real clients and apps through all that can happen to a fleet, one fault after another."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import guarantees
from rig.clients import CLIENTS
from rig.copier import paused, wait_until_shared
from rig.fleet import Fleet
from rig.lineup import ROUTE_SETTINGS, Route
from rig.pipeline import Pipeline
from rig.producer import Workload
from rig.relay import Fault
from rig.transformer import Habits

# Past session.timeout and past the clients' timeouts.
OUTAGE = 11
long = pytest.mark.long


# --- Faults. Each takes the fleet and an instance, and leaves three instances running. ---


def kill(fleet, victim):
    victim.destroy()
    fleet.settle()
    fleet.start(victim)


def kill_and_restart(fleet, victim):
    """It is back at its address before the others have given it up."""
    victim.destroy()
    fleet.start(victim)


def freeze(fleet, victim):
    with victim.frozen():
        outlast_its_lease(fleet, victim)


def cut_off_from_kafka(fleet, victim):
    with hitting(fleet.lab.cluster.relay, Fault.ISOLATION), fleet.cut_off_from_kafka(victim):
        outlast_its_lease(fleet, victim)


def cut_off_from_each_other(fleet, _):
    hit = hitting(fleet.peers, Fault.STALL_REQUESTS) if fleet.joined else contextlib.nullcontext()
    with hit, fleet.cut_off_from_each_other():
        time.sleep(OUTAGE)


def replace_in_good_order(fleet, victim):
    spares = [each for each in fleet.instances if not each.running]
    fleet.start(spares[0] if spares else fleet.new_instance())
    victim.stop()


def stall_brokers(fleet, _):
    relay = fleet.lab.cluster.relay
    with hitting(relay, Fault.STALL_REQUESTS), relay.stall_requests():
        time.sleep(OUTAGE)


def kill_coordinator(fleet, _):
    cluster = fleet.lab.cluster
    broker = cluster.coordinator(fleet.topic)
    broker.kill()
    cluster.retry("another coordinator", lambda: cluster.coordinator(fleet.topic) is not broker)
    cluster.start()
    cluster.wait_until_in_sync("__consumer_offsets")


def kill_with_a_broker(fleet, victim):
    victim.destroy()
    kill_coordinator(fleet, victim)
    fleet.start(victim)


FULL_SCHEDULE = [
    kill,
    freeze,
    cut_off_from_kafka,
    cut_off_from_each_other,
    replace_in_good_order,
    stall_brokers,
    kill_and_restart,
    kill_coordinator,
    kill_with_a_broker,
    replace_in_good_order,
]


@contextlib.contextmanager
def hitting(relay, fault):
    before = relay.faults(fault)
    yield
    assert relay.faults(fault) > before, fault


def outlast_its_lease(fleet, victim):
    end = time.monotonic() + OUTAGE
    if fleet.joined:
        fleet.wait_until_without(victim)
    time.sleep(max(0, end - time.monotonic()))


def victims(fleet):
    """The home of each entrance in turn."""
    for turn, entrance in enumerate(itertools.cycle(fleet.entrances)):
        fleet.settle()
        yield fleet.home_of(entrance.host) if fleet.joined else fleet.running[turn % 3]


# --- Producers ---


@long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("routing", "joined"),
    [("ports", True), ("single", True), ("single", False)],
    ids=["ports", "single", "control"],
)
def test_six_clients_write_through_every_fault(lab, cluster, measured, joined):
    def enlist(member, entrance):
        client, route = member
        topic = cluster.create_topic(f"{route.value}-{client}", partitions=3)
        return lab.producer(client, entrance, workload, topic=topic, held=True)

    def is_covered(client, route):
        return route is Route.CONTENT or all(guarantees.table()[client].values())

    workload = Workload(count=100_000, rate=1000, interval=0.25, request_timeout_ms=8000)
    members = [(client, Route.DEFAULT) for client in CLIENTS]
    members += [(client, Route.CONTENT) for client in CLIENTS if not is_covered(client, None)]
    share = workload.count // len(FULL_SCHEDULE)

    fleet = Fleet(lab, ROUTE_SETTINGS, relayed=True, entrances=len(CLIENTS), joined=joined)
    with fleet, ThreadPoolExecutor(4) as pool:
        producers = list(pool.map(enlist, members, itertools.cycle(fleet.entrances)))
        # Slow brokers, so that most faults find each client with a batch in flight.
        with cluster.relay.delay(0.05):
            for fault, victim in zip(FULL_SCHEDULE, victims(fleet), strict=False):
                reported = [producer.reported for producer in producers]
                for producer in producers:
                    producer.release(share)
                for producer, count in zip(producers, reported, strict=True):
                    producer.wait_for_reports(count + share // 5)
                fault(fleet, victim)
                for producer in producers:
                    producer.wait_for_reports()
        verdicts = dict(zip(members, map(lab.verdict, producers), strict=True))

    for (client, route), verdict in verdicts.items():
        measured(f"{client} {route.value}", verdict)
    assert not any(verdict.lost or verdict.misplaced for verdict in verdicts.values())
    duplicating = [m for m, verdict in verdicts.items() if verdict.duplicated and is_covered(*m)]
    assert bool(duplicating) != joined, duplicating
    assert all(verdict.acknowledged > workload.count / 2 for verdict in verdicts.values())


# --- Apps ---


def show_habits(pipeline):
    """Until a gate has seen three prompt commits at no fixed period, it suspects a timer."""
    pipeline.wait_until_committed()
    for pause in (0, 0.2, 0.05, 0.3):
        time.sleep(pause)
        pipeline.feed(len(pipeline.partitions))
        pipeline.wait_until_committed()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("routing", "libraries", "schedule", "total"),
    [
        pytest.param("ports", ["librdkafka"], [kill], 2000, id="short"),
        *(
            pytest.param(
                routing, ["librdkafka", "java"], FULL_SCHEDULE, 100_000, id=routing, marks=long
            )
            for routing in ("ports", "single")
        ),
    ],
)
def test_apps_copy_through_every_fault(lab, cluster, measured, libraries, schedule, total):
    """Each fault finds the copiers between a flush and its commit, and some of them die too."""
    linked = [Pipeline(cluster, library, partitions=4) for library in libraries]
    control = Pipeline(cluster, "control", partitions=4)
    held, unheld = (Pipeline(cluster, name) for name in ("held", "unheld"))
    config = held.holding("delay", "5s")
    for pipeline in linked:
        config |= pipeline.config()
    share = total // (len(schedule) + 1)

    with Fleet(lab, config, relayed=True, entrances=2) as fleet, ThreadPoolExecutor(1) as pool:
        pairs = [
            [lab.copier(library, entrance, pipeline) for entrance in fleet.entrances]
            for library, pipeline in zip(
                [*libraries, "librdkafka"], [*linked, control], strict=True
            )
        ]
        habits = Habits(buffer=200, work_ms=3)
        timers = [lab.transformer(fleet.entrances[0], each, habits) for each in (held, unheld)]

        for turn, (fault, victim) in enumerate(zip(schedule, victims(fleet), strict=False)):
            for pair in pairs:
                wait_until_shared(*pair)
            for pipeline in linked:
                show_habits(pipeline)
            copiers = [pair[turn % 2] for pair in pairs]
            with paused(copiers, share):
                for timer in timers:
                    timer.pipeline.feed(1000)
                timers[1].wait_for("records at risk", lambda: timers[1].at_risk > 0)
                timers[0].wait_for("records in hand", lambda: timers[0].in_hand > 0)
                for app in (*timers, *(copiers if turn % 3 == 1 else copiers[-1:])):
                    app.restart()
                outage = pool.submit(fault, fleet, victim)
                time.sleep(1)
            outage.result()
            timers[0].restart()

        for pipeline in (*linked, control):
            pipeline.feed(max(0, total - len(pipeline.inputs)))
        outcomes = {each: each.outcome() for each in (*linked, control)}
        outcomes |= {timer.pipeline: timer.outcome() for timer in timers}
        assert fleet.total("fleet_relayed_connections_total") > 0
        for app in (*timers, *itertools.chain(*pairs)):
            app.kill()

    for pipeline, outcome in outcomes.items():
        measured(pipeline.group, outcome)
    assert all(outcomes[each].is_exactly_once and outcomes[each].aborted for each in linked)
    assert outcomes[control].duplicated > 0
    assert outcomes[held].lost == 0 < outcomes[unheld].lost
