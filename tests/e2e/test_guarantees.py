"""Six clients through the failures of docs/guarantees.md, whose table says what to expect."""

import pytest

from rig import faults, guarantees
from rig.checker import judge
from rig.clients import CLIENTS
from rig.guarantees import LOST_ANSWERS, assert_as_promised
from rig.lab import Lab
from rig.lineup import ROUTE_SETTINGS, Lineup, Route
from rig.producer import Workload
from rig.relay import Fault

TIMEOUT_MS = 4000
STREAM = Workload(count=100_000, rate=500, interval=0.1, request_timeout_ms=TIMEOUT_MS)


def members(*routes):
    """Each client on each route, and with `content` where the manual recommends that."""
    in_need = [client for client in CLIENTS if not all(guarantees.table()[client].values())]
    everyone = [(client, route) for route in routes for client in CLIENTS]
    return everyone + [(client, Route.CONTENT) for client in in_need]


@pytest.fixture(scope="module", params=["ports", pytest.param("single", marks=pytest.mark.long)])
def lab(shared_cluster, tmp_path_factory, request):
    """One for all these tests, because starting the lineup costs more than most faults do."""
    shared_cluster.relay.heal()
    shared_cluster.start()
    with Lab(shared_cluster, tmp_path_factory.mktemp("guarantees"), request.param) as lab:
        yield lab


@pytest.fixture(scope="module")
def proxy(lab):
    return lab.proxy(ROUTE_SETTINGS, relayed=True)


@pytest.fixture(scope="module")
def shared_lineup(lab, proxy):
    everyone = members(Route.DEFAULT, Route.CONTROL, Route.CONSTANT)
    return Lineup(lab, proxy, everyone, STREAM, partitions=3)


@pytest.fixture
def lineup(shared_lineup):
    """Connected and writing, with nothing on its record."""
    faults.send_undisturbed(shared_lineup.producers, 0.002)
    shared_lineup.verdicts()
    return shared_lineup


def test_the_table_has_a_row_for_each_client_and_no_untested_column():
    tested = ["Broker fails", "Timeout", *LOST_ANSWERS, "Kill in flight", "Kill at any time"]
    tested += ["Takeover"]  # in test_fleet_guarantees.py

    columns = {client: list(row) for client, row in guarantees.table().items()}

    assert columns == dict.fromkeys(CLIENTS, tested)


@pytest.mark.parametrize("failure", LOST_ANSWERS)
def test_the_answer_to_a_single_record_is_lost(lab, proxy, measured, failure):
    """The relay is a balancer, so the first answer is covered only if it passes on a reset."""
    workload = Workload(count=2, request_timeout_ms=TIMEOUT_MS)
    lineup = Lineup(lab, proxy, members(Route.DEFAULT, Route.CONTROL), workload, partitions=1)

    faults.lose_an_answer_to_clients(proxy, LOST_ANSWERS[failure], lineup.producers, 0.5)
    first = lineup.verdicts()
    faults.lose_an_answer_to_clients(proxy, LOST_ANSWERS[failure], lineup.producers, 0.5)

    verdicts = lineup.verdicts()
    for client in CLIENTS:
        member = client, Route.DEFAULT
        # One time in a thousand, a lone record looks like that of a client that stamps seconds.
        if lineup.logs[member].records[0].timestamp % 1000 == 0:
            assert first.pop(member).lost == verdicts.pop(member).lost == 0
        elif guarantees.misses_the_first_answer(client, failure):
            assert first.pop(member).duplicated == 1
    assert_as_promised(failure, first, measured)
    assert_as_promised(failure, verdicts, measured)


def test_the_brokers_stall_past_the_clients_timeout(lab, proxy, lineup, measured):
    faults.stall_brokers(lab.cluster, lineup.producers, 0.01, front=proxy.relay)

    assert_as_promised("Timeout", lineup.verdicts(), measured)


@pytest.mark.parametrize("failure", LOST_ANSWERS)
def test_an_answer_in_a_stream_is_lost(proxy, lineup, measured, failure):
    faults.lose_an_answer_to_clients(proxy, LOST_ANSWERS[failure], lineup.producers, 0.025)

    assert_as_promised(failure, lineup.verdicts(), measured)


def test_the_proxy_is_killed_with_batches_in_flight(lab, proxy, lineup, measured):
    resent = []
    for _ in range(3):
        faults.kill_before_the_answer(lab.cluster, proxy, lineup.producers, 0.002)
        resent.append(proxy.recovered().batches)

    measured("batches resent", resent)
    assert min(resent) >= len(lineup.producers)
    assert_as_promised("Kill in flight", lineup.verdicts(), measured)


def test_the_proxy_is_killed_with_answers_on_their_way(proxy, lineup, measured):
    faults.kill_with_answers_on_their_way(proxy, lineup.producers, 0.002)

    assert_as_promised("Kill at any time", lineup.verdicts(), measured)


@pytest.mark.parametrize("kills", [8, pytest.param(20, marks=pytest.mark.long)])
def test_the_proxy_is_killed_under_load(lab, proxy, lineup, measured, kills):
    resent = []
    # Slow brokers, so that most kills find each client with a batch in flight.
    with lab.cluster.relay.delay(0.05):
        for _ in range(kills):
            faults.kill_under_load(proxy, lineup.producers, 0.004)
            resent.append(proxy.recovered().batches)
    faults.send_undisturbed(lineup.producers, 0.002)

    measured("batches resent", resent)
    assert sum(resent) > 0
    verdicts = lineup.verdicts()
    for client in CLIENTS:
        # Only by chance does such a kill lose an answer, which these would duplicate.
        if not guarantees.holds_by_default(client, "Kill at any time"):
            measured(f"{client} default", uncovered := verdicts.pop((client, Route.DEFAULT)))
            assert uncovered.lost == 0
    assert_as_promised("Kill at any time", verdicts, measured)


@pytest.mark.long
def test_sarama_needs_content_if_keys_repeat(lab, proxy, measured):
    """Whether it shuffles its retries is a race, so it gets 300 chances on each route."""

    def enlist(route):
        topic = lab.cluster.create_topic(f"{route.value}-shuffled", partitions=3)
        return lab.producer("sarama", proxy.address, STREAM, topic=topic, held=True)

    default, content = ([enlist(r) for _ in range(10)] for r in (Route.DEFAULT, Route.CONTENT))

    faults.send_undisturbed(default + content, 0.002)
    for _ in range(30):
        faults.kill_before_the_answer(lab.cluster, proxy, default + content, 0.002)

    harm, cured = ([judge(lab.log(p.topic), p) for p in each] for each in (default, content))
    measured("duplicated by default", [verdict.duplicated for verdict in harm])
    assert any(verdict.duplicated for verdict in harm)
    assert not any(verdict.duplicated for verdict in cured)
    assert not any(verdict.lost for verdict in harm + cured)


def test_a_silent_connection_leaves_tens_of_thousands_of_records_in_doubt(lab, proxy, measured):
    """librdkafka goes on sending until its first request times out."""
    workload = Workload(count=30_000, rate=5000, interval=0.1, request_timeout_ms=6000)
    pair = [("librdkafka", Route.DEFAULT), ("librdkafka", Route.CONTROL)]
    lineup = Lineup(lab, proxy, pair, workload, partitions=1)

    faults.send_undisturbed(lineup.producers, 0.01)
    faults.lose_an_answer_to_clients(proxy, Fault.DROP_AND_SILENCE, lineup.producers, 0.99)

    assert_as_promised("Silence", lineup.verdicts(), measured)


@pytest.mark.parametrize("route", ["direct", "proxied"])
def test_kafkajs_itself_loses_keyless_records_when_a_connection_fails(lab, proxy, measured, route):
    """Its retry deals the records out anew, and then skips the brokers that have answered."""
    bootstrap = proxy.address if route == "proxied" else lab.cluster.relayed
    relay = proxy.relay if route == "proxied" else lab.cluster.relay
    keyless, keyed = (
        lab.producer("kafkajs", bootstrap, Workload(1000, keys=keys), held=True) for keys in (0, 16)
    )

    # More than once, since it takes the other brokers' answers to come before the retry.
    for _ in range(10):
        faults.lose_a_request(relay, [keyless, keyed], 0.1)

    measured("keyless", harm := lab.verdict(keyless))
    assert (harm.lost > 0) == (route == "direct" or lab.routing == "ports")
    assert lab.verdict(keyed).lost == 0
