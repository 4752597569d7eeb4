"""Faults between the proxy and the brokers. Each control suffers the same faults directly."""

import pytest

from rig import faults, guarantees
from rig.broker import Broker
from rig.checker import judge
from rig.clients import CLIENTS
from rig.producer import Workload
from rig.relay import Fault

# The proxy gives up on a silent link sooner than any client gives up on the proxy.
IMPATIENT = {"proxy": {"request.timeout": "3s"}}


def assert_all_stored_once(lab, producers, measured):
    outcomes = []
    for producer in producers:
        log = lab.log(producer.finish().topic)
        verdict = judge(log, producer)
        measured(f"{producer.topic} proxied", verdict)
        outcomes.append((producer, verdict, log.sequence_breaks()))
    for producer, verdict, sequence_breaks in outcomes:
        assert not producer.failed, f"{producer.topic}: {set(producer.failed.values())}"
        described = f"{producer.topic}: {verdict}"
        assert verdict.stored - verdict.duplicated == producer.workload.count, described
        assert guarantees.excuse_resent_requests(producer, verdict).is_exactly_once, described
        assert not sequence_breaks


def judge_controls(lab, controls, measured):
    verdicts = {control.topic: lab.verdict(control) for control in controls}
    for topic, verdict in verdicts.items():
        measured(f"{topic} direct", verdict)
    return verdicts


@pytest.mark.parametrize(
    ("count", "rounds"), [(10_000, 1), pytest.param(100_000, 5, marks=pytest.mark.long)]
)
def test_every_client_writes_once_and_in_order_through_faults(
    lab, cluster, measured, count, rounds
):
    proxy = lab.proxy(IMPATIENT)
    proxied = [lab.producer(c, proxy.address, Workload(count), held=True) for c in CLIENTS]
    controls = [lab.producer(c, cluster.relayed, Workload(5_000), held=True) for c in CLIENTS]
    everyone = proxied + controls
    share = 0.15 / rounds

    faults.send_undisturbed(everyone, 0.05)
    for _ in range(rounds):
        faults.lose_an_answer(cluster.relay, Fault.DROP_AND_CLOSE, everyone, share)
        faults.lose_an_answer(cluster.relay, Fault.DROP_AND_RESET, everyone, share)
        # Not the controls: kafkajs would retry on the silent connection for ever.
        faults.lose_an_answer(cluster.relay, Fault.DROP_AND_SILENCE, proxied, share)
        faults.cut_links(cluster.relay, everyone, share)
        faults.restart_leader(cluster, everyone, 2 * share)

    harm = judge_controls(lab, controls, measured)
    assert all(verdict.duplicated > 0 for verdict in harm.values()), harm
    assert_all_stored_once(lab, proxied, measured)
    assert all(guarantees.holds_by_default(client, "Broker fails") for client in CLIENTS)


def test_a_producer_without_retries_sees_no_error_when_its_leader_restarts(
    lab, cluster, proxy, measured
):
    workload = Workload(count=4000, rate=1000, acks=1, retries=0)
    proxied = [lab.producer(client, proxy.address, workload, held=True) for client in CLIENTS]
    controls = [lab.producer("kafka-go", cluster.relayed, workload, held=True)]
    everyone = proxied + controls

    faults.send_undisturbed(everyone, 0.1)
    faults.restart_leader(cluster, everyone, 0.4, stop=Broker.stop)
    faults.restart_leader(cluster, everyone, 0.4, stop=Broker.kill)

    assert all(verdict.failed > 0 for verdict in judge_controls(lab, controls, measured).values())
    assert_all_stored_once(lab, proxied, measured)
