"""Real clients from before Kafka 0.11 write, read, commit, rebalance and resume."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from rig.clients import ALL_CODECS, OLD_CLIENTS
from rig.messages import as_seen_in
from rig.producer import Workload
from rig.records import Batch, Record, awkward_records, now_ms
from rig.site import Site, on_sites
from rig.wire import Api

PARTITIONS = range(3)
CONSUMERS = [client for client in OLD_CLIENTS.values() if client.consumer]

# The direct run shows that what these tests expect is what the clients always did.
on_every_site = on_sites("direct-3.9.2", "proxied-3.9.2", "proxied-2.8.2")


def check_each(clients, check, measured):
    """Runs the check for several clients at a time, and reports on all before it fails."""
    with ThreadPoolExecutor(5) as pool:
        outcomes = {client.name: pool.submit(check, client) for client in clients}
    errors = {name: each.exception() for name, each in outcomes.items() if each.exception()}
    for name, outcome in outcomes.items():
        measured(name, "FAILED" if name in errors else outcome.result())
    if errors:
        summary = "\n".join(f"{name}: {str(error)[:2000]}" for name, error in errors.items())
        raise AssertionError(summary) from next(iter(errors.values()))


def assert_stored_as_sent(producer, log, arrival):
    workload, stored = producer.workload, log.by_position()
    assert len(producer.acknowledged) == workload.count, producer.failed
    for index, position in producer.acknowledged.items():
        value, key = workload.value(producer.client_id, index), workload.key(index)
        if producer.client.name == "lua-resty-kafka":
            value, key = value or b"", key or b""
        record = stored[position]
        assert record == Record(value, key, timestamp=workload.timestamp or record.timestamp)
        if not workload.timestamp:
            assert record.timestamp in arrival


@on_every_site
def test_each_codec_of_each_producer_is_stored_intact(site, measured, pytestconfig):
    """Without --long the clients share the codecs out, one each."""

    def check(client):
        turn = list(OLD_CLIENTS).index(client.name) % min(3, len(client.codecs))
        codecs = client.codecs if pytestconfig.getoption("long") else [client.codecs[-1 - turn]]
        topic = site.cluster.create_topic(client.name, partitions=len(PARTITIONS))
        start = now_ms()
        timestamp = start - 12_345 if client.format else None
        workload = Workload(count=200, size=200, blanks=True, timestamp=timestamp)
        producers = [
            site.lab.producer(
                client.name, site.address, replace(workload, codec=c), topic=topic, client_id=c
            )
            for c in codecs
        ]
        for producer in producers:
            producer.finish()

        log = site.lab.log(topic)
        # A broker leaves format 0 without a timestamp. The proxy gives it the time of arrival.
        arrival = range(start, now_ms() + 1) if site.lab.proxies else [-1]
        for producer in producers:
            assert_stored_as_sent(producer, log, arrival)
        assert len(log.records) == workload.count * len(producers)
        assert {batch.codec for batch in log.batches} == set(codecs)
        assert not site.lab.proxies or not log.sequence_breaks()
        return f"{len(log.records)} records intact: {', '.join(codecs)}"

    check_each(OLD_CLIENTS.values(), check, measured)


class Group:
    """Consumers of one client on a new topic."""

    def __init__(self, site, client):
        self.site, self.client = site, client
        self.topic = site.cluster.create_topic(client.name, partitions=len(PARTITIONS))
        self.members = []
        self.end = 0
        site.cluster.coordinator(self.topic)

    def join(self):
        self.members.append(self.site.lab.consumer(self.client.name, self.site.address, self.topic))
        self.members[-1].wait_for("every member to have its share", self.is_balanced)

    def is_balanced(self):
        shares = [member.assigned for member in self.members if member.running]
        return all(shares) and sorted(p for share in shares for p in share) == list(PARTITIONS)

    def write(self):
        # The proxy decompresses for a client, and a broker does not.
        codecs = ALL_CODECS if self.site.lab.proxies else self.client.codecs
        batches = [Batch(awkward_records(), codec) for codec in codecs]
        for partition in PARTITIONS:
            self.site.write(self.topic, batches, partition)
        self.end += sum(len(batch.records) for batch in batches)

    def wait_for_commits(self):
        def is_committed(partition):
            return self.site.cluster.committed(self.topic, self.topic, partition) == self.end

        self.members[-1].wait_for("commits", lambda: all(map(is_committed, PARTITIONS)))


@on_every_site
def test_each_consumer_reads_commits_rebalances_and_resumes(site, measured):
    def check(client):
        group = Group(site, client)
        group.write()
        group.join()
        group.wait_for_commits()
        if client.rebalances:
            group.join()
            group.write()
            group.wait_for_commits()
        for member in group.members:
            member.finish()
        group.write()
        group.join()
        group.wait_for_commits()
        group.members[-1].finish()

        stored = site.lab.log(group.topic).by_position()
        received = [each for member in group.members for each in member.received]
        assert sorted(position for position, _ in received) == list(stored)
        for position, record in received:
            assert record == as_seen_in(client.format, stored[position]), position
        assert all(member.received for member in group.members)
        return f"{len(received)} records, once each, by {len(group.members)} members"

    check_each(CONSUMERS, check, measured)


def test_without_the_proxy_no_old_client_writes_or_reads(lab, cluster):
    empty, full = cluster.create_topic("unwritten"), {}
    workload = Workload(count=1, retries=0)
    producers = [
        lab.producer(name, cluster.relayed, workload, topic=empty, client_id=f"{empty}-{name}")
        for name in OLD_CLIENTS
    ]
    for client in CONSUMERS:
        topic = cluster.create_topic(f"unread-{client.name}", replicas=[1])
        Site(lab, proxied=False).write(topic, [Batch([Record(b"unread")])])
        full[topic] = lab.consumer(client.name, cluster.relayed, topic)

    def wait_for_attempt(driver, client_id, *apis):
        """Some give up once they have the broker's versions, and the others try."""
        driver.wait_for(
            "an attempt",
            lambda: not driver.running or any(cluster.relay.requests(a, client_id) for a in apis),
        )
        assert cluster.relay.connections(client_id), f"{client_id} never reached Kafka"

    for producer in producers:
        wait_for_attempt(producer, producer.client_id, Api.PRODUCE)
    for topic, consumer in full.items():
        wait_for_attempt(consumer, topic, Api.LIST_OFFSETS, Api.FETCH)
    # Most of them hang, so there is nothing else to wait for.
    time.sleep(2)

    assert not [producer.client_id for producer in producers if producer.acknowledged]
    assert not lab.log(empty).records
    assert not [topic for topic, consumer in full.items() if consumer.received]
