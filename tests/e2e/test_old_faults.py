"""Producers of formats 0 and 1 through the failures of docs/guarantees.md."""

from dataclasses import replace

import pytest

from rig import faults
from rig.clients import OLD_CLIENTS
from rig.guarantees import LOST_ANSWERS, assert_as_promised
from rig.lineup import ROUTE_SETTINGS, Lineup, Route
from rig.producer import Workload
from rig.relay import Fault

QUICK = ["librdkafka-0.9", "kafka-python-0.10"]
OTHERS = ["java-0.10", "kafka-python-0.9", "sarama-0.8", "sarama-0.10"]
STREAM = Workload(count=10_000, rate=500, interval=0.1, request_timeout_ms=4000)


@pytest.mark.parametrize(
    ("clients", "workload"),
    [
        pytest.param(QUICK, STREAM, id="quick"),
        # Each key once, for the reason that the next test shows.
        pytest.param(OTHERS, replace(STREAM, keys=10_000), marks=pytest.mark.long, id="others"),
    ],
)
def test_timeouts_lost_answers_and_kills_of_the_proxy(lab, measured, clients, workload):
    proxy = lab.proxy(ROUTE_SETTINGS, relayed=True)
    routes = Route.DEFAULT, Route.CONTENT, Route.CONTROL
    lineup = Lineup(lab, proxy, [(c, r) for c in clients for r in routes], workload, partitions=3)
    producers = lineup.producers
    assert {OLD_CLIENTS[client].format for client in clients} == {0, 1}

    def check(failure):
        verdicts = lineup.verdicts()
        assert_as_promised(failure, verdicts, lambda who, what: measured(f"{failure}: {who}", what))

    faults.send_undisturbed(producers, 0.02)
    faults.stall_brokers(lab.cluster, producers, 0.05, front=proxy.relay)
    check("Timeout")
    for failure, fault in LOST_ANSWERS.items():
        faults.lose_an_answer_to_clients(proxy, fault, producers, 0.05)
        check(failure)
    faults.kill_before_the_answer(lab.cluster, proxy, producers, 0.02)
    assert proxy.recovered().batches >= len(producers)
    check("Kill in flight")
    faults.send_undisturbed(producers, 0.02)
    faults.kill_with_answers_on_their_way(proxy, producers, 0.02)
    check("Kill at any time")


@pytest.mark.long
def test_format_0_needs_content_if_keys_repeat_and_retries_come_in_reverse(lab, measured):
    """Without timestamps, a key's older value after its newer one looks like a change back."""
    proxy = lab.proxy(ROUTE_SETTINGS, relayed=True)
    members = [("kafka-python-0.9", route) for route in (Route.DEFAULT, Route.CONTENT)]
    lineup = Lineup(lab, proxy, members, STREAM, partitions=3)

    faults.send_undisturbed(lineup.producers, 0.02)
    faults.stall_brokers(lab.cluster, lineup.producers, 0.05, front=proxy.relay)

    default, content = lineup.verdicts().values()
    measured("default", default)
    measured("content", content)
    assert default.duplicated > 0
    assert (default.lost, content.lost, content.duplicated) == (0, 0, 0)


@pytest.mark.parametrize(
    ("clients", "leader_kills"),
    [
        pytest.param(QUICK, 0, id="quick"),
        pytest.param(QUICK + OTHERS, 2, marks=pytest.mark.long, id="all"),
    ],
)
def test_faults_between_the_proxy_and_the_brokers(
    lab, proxy, reference, measured, clients, leader_kills
):
    """The controls write to Kafka 3.9 directly."""
    workload = Workload(count=5000, codec="gzip")
    proxied = [lab.producer(client, proxy.address, workload, held=True) for client in clients]
    controls = [
        reference.lab.producer(client, reference.cluster.relayed, workload, held=True)
        for client in clients
    ]

    for relay, producers in ((lab.cluster.relay, proxied), (reference.cluster.relay, controls)):
        faults.send_undisturbed(producers, 0.1)
        faults.lose_an_answer(relay, Fault.DROP_AND_CLOSE, producers, 0.15)
        faults.lose_an_answer(relay, Fault.DROP_AND_RESET, producers, 0.15)
        faults.cut_links(relay, producers, 0.15)
    for _ in range(leader_kills):
        faults.restart_leader(lab.cluster, proxied, 0.2)

    for client, producer, control in zip(clients, proxied, controls, strict=True):
        measured(f"{client} proxied", verdict := lab.verdict(producer))
        measured(f"{client} direct", harm := reference.lab.verdict(control))
        assert verdict.is_exactly_once
        assert verdict.stored == verdict.acknowledged == workload.count
        assert not lab.log(producer.topic).sequence_breaks()
        assert harm.duplicated > 0
