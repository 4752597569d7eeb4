"""Real clients through the proxy, to a cluster with SASL_SSL and ACLs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import faults
from rig.checker import judge
from rig.copier import paused
from rig.guarantees import LOST_ANSWERS, assert_as_promised
from rig.guest import MECHANISMS
from rig.lineup import ROUTE_SETTINGS, Lineup, Route
from rig.pipeline import Pipeline
from rig.process import run
from rig.producer import Workload
from rig.relay import Fault, Tls
from rig.secured import BRIEF_MECHANISM, SecuredLab, listener_sections

LIBRARIES = ("librdkafka", "kafka-python", "java")
WAYS = ("tls", "mutual", *MECHANISMS)
EVERY_PAIR = [(library, way) for library in LIBRARIES for way in WAYS]
QUICK_PAIRS = EVERY_PAIR[1::2]


def assert_stored_once(lab, producer):
    verdict = lab.verdict(producer)
    assert verdict.is_exactly_once, verdict
    assert verdict.stored == verdict.acknowledged == producer.workload.count, verdict
    return verdict


def assert_received(lab, consumer, topic):
    stored = lab.log(topic).values
    consumer.wait_for(f"the records of {topic}", lambda: len(consumer.received) >= len(stored))
    assert sorted(consumer.values) == sorted(stored)


def run_through_expiries(lab):
    """A writer, an idempotent producer that passes through, and a Fetch that is parked."""
    relay = lab.cluster.relay
    proxy = lab.gate(config={"cluster": lab.login("gate", BRIEF_MECHANISM)})
    workloads = {
        "writer": Workload(100_000, retries=0),
        "idempotent": Workload(100_000, settings={"enable.idempotence": "true"}),
    }
    producers = [
        lab.producer(
            "librdkafka", proxy.address, each, topic=lab.cluster.create_topic(name), held=True
        )
        for name, each in workloads.items()
    ]
    quiet = lab.cluster.create_topic("quiet")
    consumer = lab.consumer("librdkafka", proxy.address, quiet, {"fetch.wait.max.ms": "6000"})
    names = [quiet, *(producer.client_id for producer in producers)]

    # A renewal comes at three quarters of a login's life, so four outlast three lives.
    def is_renewed():
        faults.send_undisturbed(producers, 0.0001)
        return all(relay.faults(Fault.LOGIN, name) >= 4 for name in names)

    consumer.wait_for("four renewals on each client's links", is_renewed)
    assert lab.guest(proxy.address).write(quiet).offset == 0
    assert_received(lab, consumer, quiet)
    consumer.kill()
    return {
        each.topic: (judge(lab.log(each.topic), each), relay.faults(Fault.LOGIN, each.client_id))
        for each in producers
    }


@pytest.fixture(scope="module")
def expiries(secured_cluster, tmp_path_factory):
    """It is mostly waiting, so it runs beside the tests that come before its own."""
    with (
        SecuredLab(secured_cluster, tmp_path_factory.mktemp("expiries")) as lab,
        ThreadPoolExecutor() as pool,
    ):
        yield pool.submit(run_through_expiries, lab)


@pytest.mark.usefixtures("expiries")
@pytest.mark.parametrize(
    "pairs", [QUICK_PAIRS, pytest.param(EVERY_PAIR, marks=pytest.mark.long)], ids=["short", "full"]
)
def test_clients_produce_and_consume(secured, measured, pairs):
    listeners = listener_sections(
        tls=secured.tls_listener(), mutual=secured.mutual_listener(), sasl=secured.sasl_listener()
    )
    tls, mutual, sasl = (keys["listen"] for keys in listeners.values())
    proxy = secured.gate(config=listeners, brokers=secured.cluster.sasl)
    ways = {
        "plaintext": (proxy.address, {}),
        "tls": (tls, secured.tls()),
        "mutual": (mutual, secured.tls("client")),
        **{mechanism: (sasl, secured.login("app", mechanism)) for mechanism in MECHANISMS},
    }
    started = []
    for library, way in [("java-0.9", "plaintext"), *pairs]:
        address, settings = ways[way]
        topic = secured.cluster.create_topic(f"{library}-{way}")
        producer = secured.producer(library, address, Workload(200, settings=settings), topic=topic)
        started.append((producer, secured.consumer(library, address, topic, settings)))

    for producer, consumer in started:
        measured(producer.topic, assert_stored_once(secured, producer))
        assert_received(secured, consumer, producer.topic)
        consumer.finish()


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_kcat_logs_in(secured, mechanism):
    """Its librdkafka repeats the nonce, for which Kafka 4 itself refuses its SCRAM."""
    proxy = secured.gate(secured.sasl_listener())
    settings = [f"-X{name}={value}" for name, value in secured.login("app", mechanism).items()]
    kcat = ["kcat", "-qb", str(proxy.address), "-t", secured.cluster.create_topic(), *settings]

    run([*kcat, "-P"], stdin="a\nb\n")

    assert run([*kcat, "-C", "-c2", "-o0", "-Xfetch.wait.max.ms=10"]) == "a\nb\n"


def test_a_transaction_commits_with_scram(secured, measured):
    pipeline = Pipeline(secured.cluster, "scram")
    proxy = secured.gate(config=pipeline.config(), brokers=secured.cluster.sasl)
    copier = secured.copier("librdkafka-c", proxy.address, pipeline)

    with paused([copier], 100):
        copier.restart()
    outcome = pipeline.outcome()

    measured(f"librdkafka {run(['pkg-config', '--modversion', 'rdkafka']).strip()}", outcome)
    assert outcome.is_exactly_once
    assert outcome.aborted > 0
    assert len(pipeline.outputs().committed) == 100


def test_clients_run_on_through_three_expiries_of_the_login(expiries, measured):
    for topic, (verdict, renewals) in expiries.result().items():
        measured(topic, f"{verdict}, {renewals} renewals")
        assert verdict.is_exactly_once
        assert verdict.stored == verdict.acknowledged > 0
        assert not verdict.failed


@pytest.mark.parametrize(
    "full", [False, pytest.param(True, marks=pytest.mark.long)], ids=["short", "full"]
)
def test_retries_and_kills_with_tls_on_both_sides(secured, measured, full):
    cluster, pki = secured.cluster, secured.pki
    front = Tls(pki.server_context(), pki.client_context())
    proxy = secured.gate(secured.tls_listener(), ROUTE_SETTINGS, relayed=front)
    libraries = LIBRARIES if full else LIBRARIES[:1]
    members = [(each, route) for each in libraries for route in (Route.DEFAULT, Route.CONTROL)]
    stream = Workload(100_000, 500, 0.1, request_timeout_ms=4000, settings=secured.tls())
    lineup = Lineup(secured, proxy, members, stream, partitions=3)
    producers, share = lineup.producers, 0.01 if full else 0.001

    def check(failure):
        def label(name, verdict):
            measured(f"{failure}: {name}", verdict)

        assert_as_promised(failure, lineup.verdicts(), label)

    faults.send_undisturbed(producers, share)
    faults.lose_an_answer(cluster.relay, Fault.DROP_AND_CLOSE, producers, share)
    faults.cut_links(cluster.relay, producers, share)
    assert all(each.is_exactly_once and not each.failed for each in lineup.verdicts().values())

    for failure in LOST_ANSWERS if full else ["Reset"]:
        faults.lose_an_answer_to_clients(proxy, LOST_ANSWERS[failure], producers, share)
        check(failure)
    for _ in range(3 if full else 1):
        faults.kill_before_the_answer(cluster, proxy, producers, 0.002)
        assert proxy.recovered().batches >= len(producers)
    check("Kill in flight")
    if not full:
        return

    faults.stall_brokers(cluster, producers, share, front=proxy.relay)
    check("Timeout")
    faults.kill_with_answers_on_their_way(proxy, producers, 0.002)
    with cluster.relay.delay(0.05):
        for _ in range(20):
            faults.kill_under_load(proxy, producers, 0.004)
    faults.send_undisturbed(producers, share)
    check("Kill at any time")
