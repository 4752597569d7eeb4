"""Steps of a fault schedule.

Each step lets held producers send a further share of their records into one fault, proves that
the fault happened, and as a rule returns once every one of those records has an outcome.
"""

import time
from collections.abc import Callable, Sequence

from rig.broker import Broker
from rig.cluster import Cluster
from rig.fleet import Fleet
from rig.producer import Producer
from rig.proxy import Proxy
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


def lose_a_request(relay: Relay, producers: Sequence[Producer], share: float) -> None:
    """Drops one Produce request of each producer."""
    wait_for_hits = _expect(relay, Fault.DROP_REQUEST, producers)
    for producer in producers:
        relay.drop_request(producer.client_id)
    _release(producers, share)
    wait_for_hits()
    _settle(producers)


def lose_an_answer_to_clients(
    proxy: Proxy | Fleet, fault: Fault, producers: Sequence[Producer], share: float
) -> None:
    """Drops one of the proxy's Produce answers for each producer."""
    wait_for_hits = _expect(proxy.relay, fault, producers)
    for producer in producers:
        proxy.relay.drop_answer(fault, producer.client_id)
    _release(producers, share)
    wait_for_hits()
    if fault is Fault.DROP_AND_SILENCE:
        # These would retry on the silent connection for ever.
        persistent = [producer for producer in producers if not producer.client.hangs_up]
        _outlast_timeouts(proxy.relay, persistent)
        for producer in persistent:
            proxy.relay.cut(producer.client_id)
    _settle(producers)


def stall_brokers(
    cluster: Cluster, producers: Sequence[Producer], share: float, *, front: Relay
) -> None:
    """Holds writes up until each producer, whose requests pass `front`, has timed out."""
    wait_for_stalls = _expect(cluster.relay, Fault.STALL_REQUESTS, producers)
    wait_for_hang_ups = _expect(front, Fault.HANG_UP, [p for p in producers if p.client.hangs_up])
    with cluster.relay.stall_requests(api=Api.PRODUCE):
        _release(producers, share)
        wait_for_stalls()
        _outlast_timeouts(front, producers)
        wait_for_hang_ups()
    _settle(producers)


def kill_before_the_answer(
    cluster: Cluster, proxy: Proxy, producers: Sequence[Producer], share: float
) -> None:
    """Kills the proxy while each producer has a batch that is stored but not yet confirmed."""
    wait_for_stalls = _expect(cluster.relay, Fault.STALL_ANSWERS, producers)
    with cluster.relay.stall_answers(api=Api.PRODUCE):
        _release(producers, share)
        wait_for_stalls()
        proxy.kill()
    proxy.start()
    _settle(producers)


def kill_with_answers_on_their_way(
    proxy: Proxy, producers: Sequence[Producer], share: float
) -> None:
    """Kills the proxy after it has sent each producer a success, which then never arrives."""
    wait_for_stalls = _expect(proxy.relay, Fault.STALL_ANSWERS, producers)
    with proxy.relay.stall_answers(api=Api.PRODUCE):
        _release(producers, share)
        wait_for_stalls()
        proxy.kill()
        proxy.relay.cut()
    proxy.start()
    _settle(producers)


def kill_under_load(proxy: Proxy, producers: Sequence[Producer], share: float) -> None:
    """Kills the proxy in the middle of every producer's stream. Leaves their retries open."""
    # The quick run dry while the slow reconnect after an earlier kill, so all get a second helping.
    for _ in range(2):
        reported = [producer.reported for producer in producers]
        _release(producers, share / 2)
        for producer, count in zip(producers, reported, strict=True):
            producer.wait_for_reports(count + 1)
    proxy.kill()
    proxy.start()


def destroy_before_the_answer(
    cluster: Cluster, instances: Sequence[Proxy], producers: Sequence[Producer], share: float
) -> None:
    """Kills instances with their disks while each producer has a batch stored but not confirmed.

    Leaves their retries open.
    """
    wait_for_stalls = _expect(cluster.relay, Fault.STALL_ANSWERS, producers)
    with cluster.relay.stall_answers(api=Api.PRODUCE):
        _release(producers, share)
        wait_for_stalls()
        for instance in instances:
            instance.destroy()


def destroy_with_answers_on_their_way(
    front: Relay, instances: Sequence[Proxy], producers: Sequence[Producer], share: float
) -> None:
    """Likewise, after they have sent each producer a success, which then never arrives."""
    wait_for_stalls = _expect(front, Fault.STALL_ANSWERS, producers)
    with front.stall_answers(api=Api.PRODUCE):
        _release(producers, share)
        wait_for_stalls()
        for instance in instances:
            instance.destroy()
        front.cut()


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


def lose_broker(broker: Broker, producers: Sequence[Producer], share: float) -> None:
    """Kills a broker under load, and leaves it dead."""
    reported = producers[0].reported
    _release(producers, share / 2)
    producers[0].wait_for_reports(reported + 1)
    broker.kill()
    _release(producers, share / 2)
    _settle(producers)


def _release(producers: Sequence[Producer], share: float) -> None:
    for producer in producers:
        producer.release(round(producer.workload.count * share))


def _settle(producers: Sequence[Producer]) -> None:
    for producer in producers:
        producer.wait_for_reports()


def _outlast_timeouts(relay: Relay, producers: Sequence[Producer]) -> None:
    """Lets a fault last until the producers have timed out, and well short of a second time.

    A fault that ended just as a timer fired would lose an answer, which is another failure.
    """
    timeout = max((each.workload.request_timeout_ms for each in producers), default=0) / 1000
    persistent = [each.client_id for each in producers if not each.client.hangs_up]
    time.sleep(timeout / 2)
    before = {client: relay.requests(Api.PRODUCE, client) for client in persistent}
    time.sleep(timeout * 3 / 4)
    wait_for(
        f"a retry from each of {persistent}",
        lambda: all(relay.requests(Api.PRODUCE, client) > n for client, n in before.items()),
    )


def _expect(relay: Relay, fault: Fault, producers: Sequence[Producer]) -> Callable[[], object]:
    """Returns a function that waits until the fault has hit every producer once more."""
    before = {each.client_id: relay.faults(fault, each.client_id) for each in producers}
    return lambda: wait_for(
        f"'{fault.value}' to hit each of {list(before)}",
        lambda: all(relay.faults(fault, client) > count for client, count in before.items()),
    )
