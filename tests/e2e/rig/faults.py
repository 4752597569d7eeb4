"""Steps of a fault schedule.

Each step lets held producers send a further share of their records into one fault, proves that
the fault happened, and returns once every one of those records has an outcome.
"""

from collections.abc import Callable, Sequence

from rig.broker import Broker
from rig.cluster import Cluster
from rig.producer import Producer
from rig.relay import Fault, Relay
from rig.wait import wait_for
from rig.wire import Api


def send_undisturbed(producers: Sequence[Producer], share: float) -> None:
    _release(producers, share)
    _settle(producers)


def lose_an_answer(relay: Relay, fault: Fault, producers: Sequence[Producer], share: float) -> None:
    """Drops one Produce answer for each producer."""
    wait_for_hits = _expect(relay, fault, producers)
    for producer in producers:
        relay.drop_answer(fault, producer.client_id)
    _release(producers, share)
    wait_for_hits()
    _settle(producers)


def cut_links(relay: Relay, producers: Sequence[Producer], share: float) -> None:
    """Cuts all of each producer's links while a write is stored but not yet acknowledged."""
    wait_for_stalls = _expect(relay, Fault.STALL_ANSWERS, producers)
    wait_for_cuts = _expect(relay, Fault.CUT, producers)
    with relay.stall_answers(api=Api.PRODUCE):
        _release(producers, share)
        wait_for_stalls()
        for producer in producers:
            relay.cut(producer.client_id)
    wait_for_cuts()
    _settle(producers)


def restart_leader(
    cluster: Cluster,
    producers: Sequence[Producer],
    share: float,
    *,
    stop: Callable[[Broker], None] = Broker.kill,
) -> None:
    """Stops the leader of the first producer's partition 0 under load, and starts it again."""
    topic = producers[0].topic
    leader = cluster.leader(topic)
    reported = producers[0].reported
    _release(producers, share / 2)
    producers[0].wait_for_reports(reported + 1)
    stop(leader)
    _release(producers, share / 2)
    if cluster.running_brokers:
        cluster.retry("a new leader", lambda: cluster.leader(topic) is not leader)
    cluster.start()
    _settle(producers)
    for producer in producers:
        cluster.wait_until_in_sync(producer.topic)


def _release(producers: Sequence[Producer], share: float) -> None:
    for producer in producers:
        producer.release(round(producer.workload.count * share))


def _settle(producers: Sequence[Producer]) -> None:
    for producer in producers:
        producer.wait_for_reports()


def _expect(relay: Relay, fault: Fault, producers: Sequence[Producer]) -> Callable[[], object]:
    """Returns a function that waits until the fault has hit every producer once more."""
    before = {each.client_id: relay.faults(fault, each.client_id) for each in producers}
    return lambda: wait_for(
        f"'{fault.value}' to hit each of {list(before)}",
        lambda: all(relay.faults(fault, client) > count for client, count in before.items()),
    )
