"""Plain copiers in real client libraries get exactly-once from commit = transaction.

Each test sends several libraries through one schedule. A control has no [group] section.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka
import pytest

from rig import api
from rig.copier import paused, wait_until_shared
from rig.pipeline import Pipeline
from rig.relay import Fault
from rig.wait import PATIENCE, wait_for
from rig.wire import Api

LIBRARIES = ("kafka-python", "librdkafka", "java-0.10")
HOSTS = ("127.0.0.3", "127.0.0.4")
COOPERATIVE = {
    "librdkafka": "cooperative-sticky",
    "java": "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
}
LATEST = {"auto.offset.reset": "latest"}
PATIENT = {"session.timeout.ms": 6000}
UNHURRIED = {"session.timeout.ms": 25_000}

# A fault strikes between a flush and its commit or, with "!", while that commit is under way.
FULL_SCHEDULE = [*["app", "app!", "proxy"] * 3, "coordinator", *["app", "app!", "proxy!"] * 2]


def make_pipelines(cluster, names, partitions=4):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda name: Pipeline(cluster, name, partitions=partitions), names))


def config_of(pipelines):
    config = {}
    for each in pipelines:
        config |= each.config(rewind_quiet="0s")
    return config


def control_route(cluster, library, proxy):
    """Java 0.10 cannot speak to Kafka 4 without the proxy."""
    return proxy.address if library == "java-0.10" else cluster.relayed


def restart_coordinator(cluster):
    address = api.coordinator(cluster.direct, "any", transactional=True)
    next(broker for broker in cluster.running_brokers if broker.direct == address).kill()
    cluster.start()


def strike(fault, copiers, proxy, count):
    """Feeds `count` more records to each copier, and strikes while they are being copied."""
    cluster = copiers[0].pipeline.cluster
    with paused(copiers, count):
        if fault.endswith("!"):
            for copier in copiers:
                copier.resume()
        if fault.startswith("app"):
            for copier in copiers:
                copier.restart()
        elif fault.startswith("proxy"):
            proxy.kill()
            proxy.start()
        else:
            restart_coordinator(cluster)
            for copier in copiers:
                cluster.wait_until_in_sync(copier.pipeline.input)


def judge(measured, linked, controls=(), total=0):
    for pipeline in (*linked, *controls):
        pipeline.feed(max(total - len(pipeline.inputs), 0))
    outcomes = {pipeline: pipeline.outcome() for pipeline in (*linked, *controls)}
    for pipeline, outcome in outcomes.items():
        measured(pipeline.group, outcome)
    for pipeline in linked:
        assert outcomes[pipeline].is_exactly_once, pipeline.group
        assert outcomes[pipeline].aborted > 0, pipeline.group
    for pipeline in controls:
        assert outcomes[pipeline].duplicated > 0, pipeline.group


def sizes(short_schedule):
    return pytest.mark.parametrize(
        ("total", "schedule", "controlled"),
        [
            pytest.param(3000, short_schedule, ("librdkafka",), id="short"),
            pytest.param(100_000, FULL_SCHEDULE, LIBRARIES, id="full", marks=pytest.mark.long),
        ],
    )


@sizes(["app", "proxy!"])
def test_copiers_outlive_kills(lab, cluster, measured, total, schedule, controlled):
    linked = make_pipelines(cluster, LIBRARIES)
    controls = make_pipelines(cluster, [f"control-{library}" for library in controlled])
    proxy = lab.proxy(config_of(linked))
    copiers = [
        lab.copier(library, proxy.address, pipeline)
        for library, pipeline in zip(LIBRARIES, linked, strict=True)
    ] + [
        lab.copier(library, control_route(cluster, library, proxy), pipeline)
        for library, pipeline in zip(controlled, controls, strict=True)
    ]

    for fault in schedule:
        strike(fault, copiers, proxy, total // (len(schedule) + 1))

    judge(measured, linked, controls, total)


@pytest.mark.parametrize(
    ("total", "schedule"),
    [(3000, ["app", "proxy!"]), pytest.param(100_000, FULL_SCHEDULE, marks=pytest.mark.long)],
    ids=["short", "full"],
)
def test_java_on_its_defaults_is_adopted(lab, cluster, measured, total, schedule):
    """The control has a [group] too, and a listener that adopts no producer."""
    linked, control = make_pipelines(cluster, ["defaults", "unadopted"])
    proxy = lab.proxy(config_of([linked, control]), relayed=True, start=False)
    entrance = proxy.add_entrance(HOSTS[0])
    proxy.config[f"listener from-{HOSTS[0]}"]["producer.adopt"] = "false"
    proxy.start()
    copiers = [
        lab.copier("java", bootstrap, pipeline, defaults="true")
        for bootstrap, pipeline in ((proxy.address, linked), (entrance, control))
    ]

    for fault in schedule:
        strike(fault, copiers, proxy, total // (len(schedule) + 1))

    judge(measured, [linked], [control], total)


@sizes([])
def test_two_copiers_rebalance_and_one_freezes(lab, cluster, measured, total, schedule, controlled):
    linked = make_pipelines(cluster, LIBRARIES)
    controls = make_pipelines(cluster, [f"control-{library}" for library in controlled])
    proxy = lab.proxy(config_of(linked), relayed=True, start=False)
    entrances = [proxy.add_entrance(host) for host in HOSTS]
    proxy.start()
    share = total // (len(schedule) + 4)

    def start_copiers(entrance, settings=None):
        routes = [entrance] * len(linked) + [control_route(cluster, c, proxy) for c in controlled]
        apps = zip((*LIBRARIES, *controlled), routes, (*linked, *controls), strict=True)
        return [lab.copier(*app, settings) for app in apps]

    def wait_for_pairs():
        for pair in zip(first, second, strict=True):
            wait_until_shared(*pair)

    # Unless they are to be killed, a busy machine must not cost these their sessions.
    first = start_copiers(entrances[0], None if schedule else UNHURRIED)
    with paused(first, share):
        second = start_copiers(entrances[1])
    for turn, fault in enumerate(schedule):
        wait_for_pairs()
        strike(fault, (first, second)[turn % 2], proxy, share)

    # Frozen with outputs that are open, and with records whose outputs are still to come.
    for step in ("flushed", "polled") if schedule else ("flushed",):
        wait_for_pairs()
        with paused(second, share, after=step):
            for copier in second:
                copier.freeze()
            # Only the other copier can get there, once the group has given this one up.
            for copier in second:
                copier.pipeline.wait_until_committed()
                copier.thaw()
    wait_for_pairs()

    judge(measured, linked, controls, total)
    assert all(f"at {host}: the gate opens" in proxy.log for host in HOSTS)
    assert f"at {HOSTS[1]}: the gate closes: a member has been silent" in proxy.log
    assert "degraded" not in proxy.log


def test_apps_that_outlive_the_proxy_rewind(lab, cluster, measured):
    """Their groups are new and start at the end, so only the proxy knows where to go back to."""
    *linked, plain, direct = make_pipelines(cluster, (*LIBRARIES, "plain", "direct"), partitions=2)
    proxy = lab.proxy(config_of(linked))
    *copiers, unlinked, control = [
        lab.copier(library, proxy.address, pipeline, LATEST | PATIENT)
        for library, pipeline in zip((*LIBRARIES, "librdkafka"), (*linked, plain), strict=True)
    ] + [lab.copier("librdkafka", cluster.relayed, direct, LATEST)]
    everyone = [*copiers, unlinked, control]
    for each in everyone:
        wait_until_at_the_end(each)

    with paused(copiers, 100), paused([unlinked], 100), paused([control], 100, after="polled"):
        assert all(pipeline.outputs().open for pipeline in linked)
        proxy.kill()
        proxy.start()
        control.restart()

    judge(measured, linked)
    assert all(copier.records["polled"] > 100 for copier in copiers)
    plain.feed(2)
    assert plain.outcome().is_exactly_once
    assert unlinked.records["polled"] == 102
    wait_until_at_the_end(control)
    direct.feed(2)
    assert direct.outcome().lost == 100


def wait_until_at_the_end(copier):
    """Once it has partitions and fetches again, it has looked up where they end."""
    relay, pipeline = copier.pipeline.cluster.relay, copier.pipeline
    wait_until_shared(copier)
    fetches = relay.requests(Api.FETCH, pipeline.input) + 5 * len(pipeline.partitions)
    wait_for("fetches", lambda: relay.requests(Api.FETCH, pipeline.input) >= fetches)


def test_an_app_that_rejoins_in_the_background_loses_nothing(lab, cluster, measured):
    """The control's rewind.quiet is shorter than the time for which it holds records."""
    patient, hasty = make_pipelines(cluster, ("background", "control"), partitions=1)
    proxy = lab.proxy(patient.config(rewind_quiet="4s") | hasty.config(rewind_quiet="0s"))
    copiers = [
        lab.copier("librdkafka-c", proxy.address, pipeline, PATIENT, hold=100, every=10)
        for pipeline in (patient, hasty)
    ]

    with paused(copiers[1:], 300):
        with paused(copiers[:1], 300):
            assert all((c.records["polled"], c.records["flushed"]) == (100, 10) for c in copiers)
            proxy.kill()
            proxy.start()
            # It has rejoined and fetched again, with 90 records from before still in hand.
            proxy.wait_for_log(f"{patient.group}.*waiting for rewind.quiet")
        proxy.wait_for_log(f"{hasty.group}.*the gate opens")

    judge(measured, [patient], [hasty])
    assert copiers[0].records["refused"] >= 100
    assert "by hand" not in proxy.log


def test_a_reconnect_aborts_nothing(lab, cluster):
    linked = make_pipelines(cluster, LIBRARIES, partitions=1)
    proxy = lab.proxy(config_of(linked), relayed=True)
    copiers = [
        lab.copier(library, proxy.address, pipeline, PATIENT)
        for library, pipeline in zip(LIBRARIES, linked, strict=True)
    ]

    with paused(copiers, 100):
        proxy.relay.cut()

    for pipeline in linked:
        assert proxy.relay.faults(Fault.CUT, pipeline.input) > 0
        assert proxy.relay.faults(Fault.CUT, pipeline.output) > 0
        pipeline.feed(100)
    for pipeline in linked:
        outcome = pipeline.outcome()
        assert outcome.is_exactly_once
        assert outcome.aborted == 0


@pytest.mark.long
def test_an_app_moves_to_another_proxy_and_back(lab, cluster, measured):
    *linked, control = make_pipelines(cluster, (*LIBRARIES, "control"), partitions=2)
    home, other = (lab.proxy(config_of(linked)) for _ in range(2))
    copiers = [
        lab.copier(library, home.address, pipeline)
        for library, pipeline in zip((*LIBRARIES, "librdkafka"), (*linked, control), strict=True)
    ]

    for proxy in (other, home):
        with paused(copiers, 1000):
            for copier in copiers:
                copier.restart(proxy.address)

    judge(measured, linked, [control], total=3000)
    assert all("outputs are aborted" in proxy.log for proxy in (home, other))


@pytest.mark.long
@pytest.mark.parametrize("quiet", ["0s", "2s"])
@pytest.mark.parametrize("library", COOPERATIVE)
def test_cooperative_rebalancing_converges(lab, cluster, measured, library, quiet):
    pipeline = Pipeline(cluster, "cooperative", partitions=4)
    proxy = lab.proxy(pipeline.config(rewind_quiet=quiet), relayed=True, start=False)
    entrances = [proxy.add_entrance(host) for host in HOSTS]
    proxy.start()
    settings = {"partition.assignment.strategy": COOPERATIVE[library]}

    first = lab.copier(library, entrances[0], pipeline, settings)
    with paused([first], 5000):
        second = lab.copier(library, entrances[1], pipeline, settings)
    wait_until_shared(first, second)
    with paused([second], 5000):
        second.restart()
    wait_until_shared(first, second)

    pipeline.feed(15_000 - len(pipeline.inputs))
    measured(pipeline.group, outcome := pipeline.outcome())
    assert outcome.lost == 0
    assert outcome.aborted > 0
    # A rebalance can come before a copier's commits have shown that they follow no timer.
    assert outcome.duplicated == 0 or "the app may commit on a timer" in proxy.log
    measured("records in refused commits", first.records["refused"] + second.records["refused"])


def test_members_behind_one_link_get_at_least_once(lab, cluster):
    pipeline = Pipeline(cluster, "crowd", partitions=2)
    proxy = lab.proxy(pipeline.config())
    first, second = (lab.copier("librdkafka", proxy.address, pipeline) for _ in range(2))
    wait_until_shared(first, second)

    with paused([first], 100):
        wait_for("the other's commit", lambda: pipeline.committed > 0)
        first.restart()
    wait_until_shared(first, second)

    assert pipeline.outcome().lost == 0
    assert proxy.log.count("degraded to at-least-once: several members") == 1


def test_the_new_group_protocol_is_refused_under_transactions(lab, cluster):
    pipeline = Pipeline(cluster, "new-protocol")
    pipeline.feed(10)
    proxy = lab.proxy(pipeline.config())
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": str(proxy.address),
            "group.id": pipeline.group,
            "group.protocol": "consumer",
            "auto.offset.reset": "earliest",
        }
    )

    with contextlib.closing(consumer):
        consumer.subscribe([pipeline.input])
        assert consumer.poll(PATIENCE).error()

    assert "set group.protocol=classic" in proxy.log
    assert cluster.committed(pipeline.group, pipeline.input) == -1
