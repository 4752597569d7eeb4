"""The table of docs/guarantees.md through a fleet behind HAProxy.

All clients have one address, and so one home. HAProxy spreads their connections over the instances.
"""

import time

import pytest

from rig import faults, guarantees
from rig.clients import CLIENTS
from rig.fleet import Fleet, fleet_status
from rig.guarantees import LOST_ANSWERS, assert_as_promised
from rig.lab import Lab
from rig.lineup import ROUTE_SETTINGS, Lineup, Route
from rig.producer import Workload
from rig.relay import Fault
from rig.wait import wait_for

STREAM = Workload(count=100_000, rate=500, interval=0.1, request_timeout_ms=4000)
long = pytest.mark.long


@pytest.fixture(scope="module", params=["single", pytest.param("ports", marks=long)])
def lab(shared_cluster, tmp_path_factory, request):
    shared_cluster.relay.heal()
    shared_cluster.start()
    with Lab(shared_cluster, tmp_path_factory.mktemp("fleet-guarantees"), request.param) as lab:
        yield lab


@pytest.fixture(scope="module")
def fleet(lab):
    with Fleet(lab, ROUTE_SETTINGS, relayed=True) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def shared_lineup(lab, fleet, pytestconfig):
    """Each client has a control only with --long, since test_guarantees.py has all of those."""
    in_need = [client for client in CLIENTS if not all(guarantees.table()[client].values())]
    observed = CLIENTS if pytestconfig.getoption("long") else ["librdkafka"]
    routes = {Route.DEFAULT: CLIENTS, Route.CONTENT: in_need, Route.CONTROL: observed}
    members = [(client, route) for route, clients in routes.items() for client in clients]
    return Lineup(lab, fleet, members, STREAM, partitions=3)


@pytest.fixture
def lineup(fleet, shared_lineup):
    """Connected to three instances and writing, with nothing on its record."""
    fleet.start()
    warm_up(shared_lineup)
    return shared_lineup


def warm_up(lineup):
    """Behind a balancer, a connection is covered from a second after its first answer."""
    faults.send_undisturbed(lineup.producers, 0.002)
    time.sleep(1)
    lineup.verdicts()


def destroy(lab, fleet, victims, lineup, moment):
    if moment == "in flight":
        faults.destroy_before_the_answer(lab.cluster, victims, lineup.producers, 0.002)
    else:
        faults.destroy_with_answers_on_their_way(fleet.relay, victims, lineup.producers, 0.002)


def test_the_brokers_stall_past_the_clients_timeout(lab, fleet, lineup, measured):
    faults.stall_brokers(lab.cluster, lineup.producers, 0.01, front=fleet.relay)

    assert fleet.total("fleet_relayed_connections_total") > 0
    assert_as_promised("Timeout", lineup.verdicts(), measured)


@pytest.mark.parametrize(
    "failure", ["Close", *(pytest.param(each, marks=long) for each in ("Reset", "Silence"))]
)
def test_an_answer_in_a_stream_is_lost(fleet, lineup, measured, failure):
    faults.lose_an_answer_to_clients(fleet, LOST_ANSWERS[failure], lineup.producers, 0.025)

    assert_as_promised(failure, lineup.verdicts(), measured)


@long
def test_the_cluster_stalls_until_every_member_has_lost_its_assignment(
    lab, fleet, lineup, measured
):
    """Only a home that gets its own shards back can keep the Timeout cells."""
    home, generation = (
        fleet.home_of(fleet.address.host),
        fleet_status(fleet.running[0])["generation"],
    )

    with lab.cluster.relay.stall_requests():
        for producer in lineup.producers:
            producer.release(100)
        wait_for(
            "each instance to miss the coordinator",
            lambda: all(fleet_status(each)["trouble"] for each in fleet.running),
        )
        time.sleep(3)
    faults.send_undisturbed(lineup.producers, 0.002)
    fleet.settle()

    assert fleet_status(home)["generation"] > generation
    assert fleet.home_of(fleet.address.host) is home
    verdicts = lineup.verdicts()
    # In so long a stall it may give its records up in place of a retry.
    assert verdicts.pop(("kafka-python", Route.CONTROL)).lost == 0
    assert_as_promised("Timeout", verdicts, measured)


@long
def test_a_broker_fails(lab, fleet, lineup, measured):
    faults.cut_links(lab.cluster.relay, lineup.producers, 0.002)
    assert lab.cluster.relay.faults(Fault.CUT) > 0
    for broker in list(lab.cluster.brokers.values()):
        faults.lose_broker(broker, lineup.producers, 0.01)
        lab.cluster.start()
        for topic in (fleet.topic, "__consumer_offsets", *(p.topic for p in lineup.producers)):
            lab.cluster.wait_until_in_sync(topic)

    # A failover that outlasts the clients' patience is a timeout.
    for (client, route), verdict in lineup.verdicts().items():
        measured(f"{client} {route.value}", verdict)
        assert verdict.lost == 0 < verdict.acknowledged
        if route is Route.CONTENT or (
            route is Route.DEFAULT and guarantees.holds_by_default(client, "Timeout")
        ):
            assert verdict.duplicated == 0, (client, route)


@pytest.mark.parametrize("moment", ["answered", pytest.param("in flight", marks=long)])
def test_the_home_is_killed_with_its_disk(lab, fleet, lineup, measured, moment):
    home = fleet.home_of(fleet.address.host)

    destroy(lab, fleet, [home], lineup, moment)
    faults.send_undisturbed(lineup.producers, 0.002)

    assert fleet.total("fleet_recovered_records_total") > 0
    assert_as_promised("Takeover", lineup.verdicts(), measured)


@long
@pytest.mark.parametrize("moment", ["answered", "in flight"])
def test_without_a_fleet_every_client_has_duplicates(lab, measured, moment):
    with Fleet(lab, ROUTE_SETTINGS, relayed=True, joined=False) as lone:
        members = [(client, Route.CONTENT) for client in CLIENTS]
        lineup = Lineup(lab, lone, members, STREAM, partitions=3)
        warm_up(lineup)

        destroy(lab, lone, lone.running, lineup, moment)
        lone.start()
        faults.send_undisturbed(lineup.producers, 0.002)

        for producer in lineup.producers:
            producer.kill()
    for (client, _), verdict in lineup.verdicts().items():
        measured(client, verdict)
        assert verdict.lost == 0 < verdict.duplicated, client
