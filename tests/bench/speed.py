"""oncegate against a direct connection and HAProxy, interleaved, on three real brokers."""

import argparse
import itertools
import random
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition
from kit import meter
from kit.loads import Bulk, Sample, caller, crowd, percentile, unique_batch
from kit.report import Finding, chart, summary, table
from kit.stand import DIRECT, HAPROXY, HOME, ONCEGATE, RELAYED, Route, Stand, open_stand

from rig import api
from rig.compression import CODECS
from rig.proxy import LISTENER, Config
from rig.wire import Api, Connection, Writer

KIB = 1024
PORTS = "routing = ports"
RATE, CPU = "records/s", "CPU ns/record"
OLD_FORMATS = {"Format 0": "0.9.0", "Format 1": "0.10.0"}
Findings = Iterator[Finding]


class Results(dict[str, list[Sample]]):
    def rates(self, case: str) -> list[float]:
        return [sample.rate for sample in self[case]]

    def cpu(self, case: str) -> list[float]:
        return [sample.cpu for sample in self[case]]

    def faster(self, name: str, yardstick: str, target: float) -> Finding:
        label = f"{name} against {yardstick}"
        return Finding(label, RATE, self.rates(ONCEGATE), self.rates(yardstick), at_least=target)

    def cheaper(self, name: str, yardstick: str, target: float, case: str = ONCEGATE) -> Finding:
        label = f"{name} against {yardstick}"
        return Finding(label, CPU, self.cpu(case), self.cpu(yardstick), at_most=target)


class Workloads:
    """Each public method is one, and gives its findings."""

    def __init__(self, stand: Stand, rounds: int):
        self._stand = stand
        self._rounds = rounds

    def produce(self) -> Findings:
        rows = (("1 KiB", KIB, 800_000, 1.5), ("100 bytes", 100, 3_000_000, 2))
        for name, size, records, cpu in rows:
            with self._stand.topic() as topic, self._stand.routes() as routes:
                results = self._compare(Bulk(self._stand, topic, records, size), routes)
            yield results.faster(f"Produce, {name},", HAPROXY, 0.95)
            yield results.cheaper(f"Produce, {name},", HAPROXY, cpu)

    def one_in_flight(self) -> Findings:
        """The client waits for each 1 MB batch, so all that follows a last byte adds up."""
        with self._stand.topic() as topic, self._stand.routes() as routes:
            load = Bulk(self._stand, topic, 400_000, KIB, {"max.in.flight": 1})
            results = self._compare(load, routes)
        yield results.faster("Produce, 1 KiB, one request in flight,", HAPROXY, 0.9)

    def compressed(self) -> Findings:
        with self._stand.topic() as topic, self._stand.oncegate() as route:
            plain = Bulk(self._stand, topic, 200_000, KIB)
            codecs = ("none", "lz4", "zstd")
            results = self._interleave(
                {c: partial(plain.but({"compression.codec": c}), route) for c in codecs}
            )
        for codec in codecs[1:]:
            once = self._decompression(codec)
            floor = [cpu + once for cpu in results.cpu("none")]
            name = f"Produce, {codec}, against uncompressed and decompressing once"
            yield Finding(name, CPU, results.cpu(codec), floor, at_most=1.3)

    def consume(self) -> Findings:
        with self._stand.topic(keep=True) as topic, self._stand.routes() as routes:
            load = Bulk(self._stand, topic, 1_000_000, KIB)
            load(self._stand.direct)
            results = self._compare(replace(load, mode="consume"), routes)
        yield results.faster("Consume", HAPROXY, 0.9)
        yield results.cheaper("Consume", HAPROXY, 0.6)

    def chatty(self) -> Findings:
        settings = {"batch.num.messages": 1, "linger.ms": 0, "acks": "all"}
        with self._stand.topic(replicas=3) as topic, self._stand.routes() as routes:
            short = Bulk(self._stand, topic, 8000, 100, settings)
            loads = {DIRECT: short, HAPROXY: short, ONCEGATE: replace(short, records=300_000)}
            results = self._compare(lambda route: loads[route.name](route), routes)
        yield results.faster("One record a request", DIRECT, 40)

    def connections(self) -> Findings:
        with self._stand.topic(replicas=3) as topic, self._stand.routes() as routes:
            results = self._compare(lambda r: crowd(r, topic, ["pool"] * 200, 30_000), routes)
        yield results.faster("200 waiting connections", DIRECT, 2)

    def latency(self) -> Findings:
        with self._stand.topic() as topic, self._stand.routes() as routes:
            rounds = [_latencies(routes, topic) for _ in range(self._rounds + 1)][1:]
        for rank in (50, 99):
            ranks = [{name: percentile(each[name], rank) for name in each} for each in rounds]
            print(f"  direct p{rank}: {summary([each[DIRECT] for each in ranks])} µs")
            ours, theirs = ([r[name] - r[DIRECT] for r in ranks] for name in (ONCEGATE, HAPROXY))
            yield Finding(f"Added latency, p{rank}, against HAProxy", "µs", ours, theirs, 0, 1.4)

    def distance(self) -> Findings:
        """Batches of 16 KiB, which the proxy merges."""
        settings = {"batch.size": 16 * KIB, "max.in.flight": 5}
        with (
            self._stand.topic() as topic,
            self._stand.relay() as (relay, address),
            relay.delay(0.020),
            self._stand.oncegate(brokers=address) as oncegate,
        ):
            load = Bulk(self._stand, topic, 6000, KIB, settings)
            results = self._compare(load, [Route(DIRECT, address), oncegate])
        yield results.faster("20 ms to the broker", DIRECT, 0.8)

    def window(self) -> Findings:
        """Batches of 1 MB, five in flight. All partitions are on one broker."""
        stand, settings = self._stand, {"batch.size": 1_000_000, "max.in.flight": 5}
        for delay, partitions in itertools.product((20, 60), (1, 12)):
            with (
                stand.topic(partitions) as topic,
                stand.relay() as (relay, address),
                relay.delay(delay / 1000),
                stand.oncegate(brokers=address) as oncegate,
            ):
                load = Bulk(stand, topic, 8_000_000 // delay, KIB, settings, partitions)
                results = self._compare(load, [Route(DIRECT, address), oncegate])
            yield results.faster(
                f"1 MB batches, {delay} ms, {partitions}-partition topic,", DIRECT, 0.9
            )

    def window_routes(self) -> Findings:
        """The same at 20 ms, through one port and through a fleet."""
        stand, settings = self._stand, {"batch.size": 1_000_000, "max.in.flight": 5}
        with (
            stand.topic() as topic,
            stand.relay() as (relay, address),
            relay.delay(0.020),
            stand.oncegate({LISTENER: {"routing": "single"}}, address, "one port") as single,
            stand.fleet(address) as (home, relayed),
        ):
            routes = [Route(DIRECT, address), single, home, relayed]
            results = self._compare(Bulk(stand, topic, 400_000, KIB, settings), routes)
        for route in routes[1:]:
            ours, theirs = results.rates(route.name), results.rates(DIRECT)
            label = f"1 MB batches, 20 ms, {route.name}, against direct"
            yield Finding(label, RATE, ours, theirs, at_least=0.9)

    def formats(self) -> Findings:
        yardstick = "a format 2 produce"
        with (
            self._stand.topic() as topic,
            self._stand.topic(keep=True) as stored,
            self._stand.oncegate() as route,
        ):
            write = Bulk(self._stand, topic, 1_000_000, 100)
            replace(write, topic=stored)(self._stand.direct)
            loads = {yardstick: write}
            for name, release in OLD_FORMATS.items():
                old = {"api.version.request": "false", "broker.version.fallback": release}
                loads[f"{name} produce"] = write.but(old)
                loads[f"{name} fetch"] = replace(write.but(old), topic=stored, mode="consume")
            results = self._interleave({name: partial(loads[name], route) for name in loads})
        for name in list(loads)[1:]:
            yield results.cheaper(name, yardstick, 2, name)

    def tls(self) -> Findings:
        settings = {"security.protocol": "SSL", "ssl.ca.location": self._stand.pki.ca}
        with self._stand.topic(keep=True) as stored, self._stand.topic() as topic:
            write = Bulk(self._stand, topic, 400_000, KIB)
            replace(write, topic=stored)(self._stand.direct)
            read = replace(write, topic=stored, mode="consume")
            for name, load in (("TLS produce", write), ("TLS consume", read)):
                with self._stand.routes(tls=True) as routes:
                    results = self._compare(load.but(settings), routes)
                yield results.faster(name, HAPROXY, 0.9)
                yield results.cheaper(name, HAPROXY, 1.5)

    def idle(self) -> Findings:
        """A connection that has asked a broker anything keeps a second one, to that broker."""
        with self._stand.topic() as topic:
            empty, writer = self._idle(9000, lambda c: api.produce(c, topic, unique_batch()))
        _, asker = self._idle(5000, lambda c: c.call(Api.METADATA, 1, Writer().count(0)))
        yield Finding("Resident with no connection", "MiB", [empty], None, at_most=15)
        yield Finding("Each of 9,000 idle connections", "KiB", [writer], None, at_most=8)
        yield Finding("Each of 5,000 with a link to a broker", "KiB", [asker], None, at_most=8)

    def partitions(self) -> Findings:
        """Both write batches of 100 records, so that only the number of partitions differs."""
        settings = {
            "batch.num.messages": 100,
            "linger.ms": 1000,
            "queue.buffering.max.messages": 1_000_000,
        }
        with self._stand.topic(5000) as topic, ExitStack() as stack:
            cases = {
                f"{count:,} partitions": partial(
                    Bulk(self._stand, topic, 2_000_000, 100, settings, count),
                    stack.enter_context(self._stand.oncegate()),
                )
                for count in (500, 5000)
            }
            yield self._scaling(cases)

    def clients(self) -> Findings:
        with self._stand.topic() as topic, ExitStack() as stack:
            cases = {}
            for count in (100, 1000):
                route = stack.enter_context(self._stand.oncegate())
                names = [f"client-{number}" for number in range(count)]
                cases[f"{count:,} clients"] = partial(crowd, route, topic, names, 20_000, 10)
            yield self._scaling(cases, 1.25)

    def ids(self) -> Findings:
        with self._stand.topic() as topic, ExitStack() as stack:
            load = Bulk(self._stand, topic, 200_000, 100, mode="keyed")
            cases = {}
            for count in (1_000_000, 10_000_000):
                capacity = count + load.records * (self._rounds + 1)
                config: Config = {
                    "proxy": {"message.id.capacity": capacity},
                    f"topic {topic}": {"message.id": "key"},
                }
                route = stack.enter_context(self._stand.oncegate(config))
                replace(load, records=count)(route)
                cases[f"{count:,} IDs"] = partial(load, route)
            yield self._scaling(cases)

    def learning(self) -> Findings:
        """Each load runs through two proxies that differ only in `learn`."""
        stand, off = self._stand, "learn = false"
        chatty = {"batch.num.messages": 1, "linger.ms": 0}
        names = [f"client-{number}" for number in range(1000)]
        with (
            stand.topic() as topic,
            stand.oncegate() as learns,
            stand.oncegate({"proxy": {"learn": "false"}}, name=off) as does_not,
        ):
            loads: dict[str, Callable[[Route], Sample]] = {
                "1 KiB": Bulk(stand, topic, 400_000, KIB),
                "100 bytes with keys": Bulk(stand, topic, 2_000_000, 100, mode="keyed"),
                "one record a request": Bulk(stand, topic, 200_000, 100, chatty),
                "1,000 clients": lambda route: crowd(route, topic, names, 20_000, 10),
            }
            for name, load in loads.items():
                results = self._compare(load, [learns, does_not])
                yield results.cheaper(f"Learning, {name},", off, 1.03)

    def scopes(self) -> Findings:
        """Each scope has its own topic, so that only one proxy reads what is written."""
        stand, records = self._stand, 500_000
        with ExitStack() as stack:
            cases = {}
            for scope in ("instance", "cluster"):
                topic = stack.enter_context(stand.topic())
                config = _by_key(topic, records * (self._rounds + 2), scope)
                route = stack.enter_context(stand.oncegate(config))
                cases[scope] = partial(Bulk(stand, topic, records, 100, mode="keyed"), route)
            results = self._interleave(cases)
        ours, theirs = results.rates("cluster"), results.rates("instance")
        yield Finding("Scope cluster against instance", RATE, ours, theirs, at_least=0.6)

    def filtered(self) -> Findings:
        """The index is built before the first round, which is not counted."""
        stand, records = self._stand, 1_000_000
        with stand.topic(keep=True) as topic:
            load = Bulk(stand, topic, records, KIB, mode="keyed")
            load(stand.direct)
            config = _by_key(topic, 2 * records, "cluster", is_filtered=True)
            with stand.haproxy() as haproxy, stand.oncegate(config) as oncegate:
                results = self._compare(replace(load, mode="consume"), [haproxy, oncegate])
        yield results.cheaper("Filtered fetch without repeats", HAPROXY, 2)

    def rebuild(self) -> Findings:
        stand, records = self._stand, 10_000_000
        with stand.topic(keep=True) as topic:
            Bulk(stand, topic, records, 100, mode="keyed")(stand.direct)
            for is_filtered in (False, True):
                config = _by_key(topic, records * (1 + is_filtered), "cluster", is_filtered)
                rates = [records / _rebuild_seconds(stand, config) for _ in range(self._rounds)]
                name = "Rebuilding 10 million IDs" + ", with the filter" * is_filtered
                yield Finding(name, "IDs/s", rates, None, at_least=500_000)

    def single(self) -> Findings:
        """Twelve partitions on three brokers."""
        stand, count = self._stand, 12
        with (
            stand.oncegate({LISTENER: {"routing": "single"}}) as single,
            stand.oncegate(name=PORTS) as ports,
        ):
            routes = [single, ports]
            with stand.wide_topic(count, keep=False) as topic:
                results = self._compare(Bulk(stand, topic, 400_000, KIB, {}, count), routes)
            yield results.faster("One port, produce,", PORTS, 0.9)
            with stand.wide_topic(count) as topic:
                load = Bulk(stand, topic, 1_000_000, KIB, {}, count)
                load(stand.direct)
                results = self._compare(replace(load, mode="consume"), routes)
            yield results.faster("One port, consume,", PORTS, 0.9)
            added = []
            for _ in range(self._rounds):
                ours, theirs = (_write_to_read(stand, route, count) for route in routes)
                print(f"  write to read: {ours:.2f} ms, and {theirs:.2f} with {PORTS}")
                added.append(ours - theirs)
        yield Finding("One port, added from write to read", "ms", added, None, at_most=2)

    def fleet(self) -> Findings:
        """A write that lands on its home, and one that is relayed there."""
        stand = self._stand
        with stand.topic() as topic, stand.routes() as plain, stand.fleet() as (home, relayed):
            routes = [*plain, home, relayed]
            rounds = [_latencies(routes, topic) for _ in range(self._rounds + 1)][1:]
            loads = {
                name: self._compare(Bulk(stand, topic, records, size), routes[1:])
                for name, size, records in (("1 KiB", KIB, 400_000), ("100 bytes", 100, 2_000_000))
            }
        p50 = {r.name: [percentile(each[r.name], 50) for each in rounds] for r in routes}
        yield Finding(
            "Fleet, p50 at home against a lone instance", "µs", p50[HOME], p50[ONCEGATE], 0, 1
        )
        ours, theirs = _excess(p50[RELAYED], p50[HOME]), _excess(p50[HAPROXY], p50[DIRECT])
        yield Finding("Fleet, p50 added by a relay against HAProxy", "µs", ours, theirs, 0, 1.5)
        for name, results in loads.items():
            yield results.cheaper(f"Fleet, {name}, at home", ONCEGATE, 1, HOME)
            added = _excess(results.cpu(RELAYED), results.cpu(HOME))
            label = f"Fleet, {name}, added by a relay against HAProxy"
            yield Finding(label, CPU, added, results.cpu(HAPROXY), at_most=1.5)

    def _interleave(self, cases: Mapping[str, Callable[[], Sample]]) -> Results:
        """The first round warms up, and each round starts with another case."""
        names, results = list(cases), Results({name: [] for name in cases})
        for turn in range(self._rounds + 1):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                results[name] += [cases[name]()][: bool(turn)]
        for name in names:
            rate, cpu = summary(results.rates(name)), summary(results.cpu(name))
            print(f"  {name:<20} {rate:>16} {RATE} {cpu:>14} {CPU}", flush=True)
        return results

    def _compare(self, load: Callable[[Route], Sample], routes: list[Route]) -> Results:
        return self._interleave({route.name: partial(load, route) for route in routes})

    def _scaling(self, cases: Mapping[str, Callable[[], Sample]], target: float = 1.3) -> Finding:
        few, many = cases
        return self._interleave(cases).cheaper(many, few, target, many)

    def _idle(self, count: int, use: Callable[[Connection], object]) -> tuple[float, float]:
        with self._stand.proxy() as proxy, ExitStack() as stack:
            empty = meter.resident(proxy.pid)
            for number in range(count):
                use(stack.enter_context(Connection(proxy.address, f"client-{number % 100}")))
            return empty / meter.MIB, (meter.resident(proxy.pid) - empty) / count / KIB

    def _decompression(self, codec: str) -> float:
        """Nanoseconds a record for the load's own batches, in the codec's reference library."""
        with self._stand.topic(keep=True) as topic:
            Bulk(self._stand, topic, 5000, KIB, {"compression.codec": codec})(self._stand.direct)
            with Connection(self._stand.direct.address) as connection:
                batch = max(api.fetch(connection, topic, 0, 1), key=lambda b: len(b.records))
        packed = CODECS[codec].compress(b"".join(r.value or b"" for r in batch.records))
        unpack = partial(CODECS[codec].decompress, packed)
        runs = timeit.repeat(unpack, timer=time.process_time_ns, repeat=50, number=1)
        return statistics.median(runs) / len(batch.records)


def _by_key(topic: str, capacity: int, scope: str, is_filtered: bool = False) -> Config:
    rules = {"message.id": "key", "message.id.scope": scope, "message.id.filter": is_filtered}
    return {"proxy": {"message.id.capacity": capacity}, f"topic {topic}": rules}


def _rebuild_seconds(stand: Stand, config: Config) -> float:
    with stand.proxy(config) as proxy:
        return int(proxy.wait_for_log(r"the message IDs of \S+ are read, in (\d+) ms")[1]) / 1000


def _excess(series: list[float], base: list[float]) -> list[float]:
    return [value - floor for value, floor in zip(series, base, strict=True)]


def _latencies(routes: list[Route], topic: str) -> dict[str, list[float]]:
    """The routes take turns write by write, with a pause in which everything goes to sleep."""
    seen: dict[str, list[float]] = {route.name: [] for route in routes}
    with ExitStack() as stack:
        turns = [(r.name, stack.enter_context(caller(r.address, topic))) for r in routes]
        for _ in range(2000):
            for name, each in random.sample(turns, len(turns)):
                time.sleep(0.0005)
                seen[name].append(each.time_one_write())
    return seen


def _write_to_read(stand: Stand, route: Route, partitions: int) -> float:
    """The median in milliseconds, while only the first partition is written to."""
    settings = {"bootstrap.servers": str(route.address), "group.id": "bench"}
    consumer = Consumer({**settings, "fetch.wait.max.ms": 500, "enable.auto.commit": False})
    with (
        stand.wide_topic(partitions) as topic,
        caller(stand.direct.address, topic) as writer,
        closing(consumer),
    ):
        consumer.assign([TopicPartition(topic, index, 0) for index in range(partitions)])
        times = []
        for _ in range(300):
            time.sleep(0.005)
            began = time.perf_counter()
            writer.time_one_write()
            message = consumer.poll(30)
            assert message is not None
            assert not message.error()
            times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def main() -> None:
    known = [name for name in vars(Workloads) if not name.startswith("_")]
    parser = argparse.ArgumentParser(prog="./dev bench speed", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(known)}")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5, after a warm-up")
    parser.add_argument("--chart", type=Path, default=Path("build/speed.svg"))
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(known):
        parser.error(f"no such workload: {' '.join(unknown)}")
    findings: list[Finding] = []
    with open_stand() as stand:
        print(f"Kafka {stand.cluster.version}, three brokers, {meter.hardware()}")
        for name in options.workloads or known:
            print(name, flush=True)
            findings += getattr(Workloads(stand, options.rounds), name)()
    print(f"\n{table(findings)}\n\nThe chart is {options.chart}.")
    options.chart.write_text(chart(findings))


if __name__ == "__main__":
    main()
