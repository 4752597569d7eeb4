"""Real clients through a round of faults after another: memory and descriptors must stay flat."""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from kit import meter
from kit.report import Finding, table

from rig import faults
from rig.cluster import Cluster
from rig.lab import Lab
from rig.producer import Producer, Workload
from rig.proxy import Config, Proxy
from rig.relay import Fault

# Windows that are full after a few minutes, so that what grows later is a leak.
CONFIG: Config = {
    "proxy": {"retry.window": "1m"},
    "topic sarama-*": {"retry.match": "content"},
    "topic java-*": {"message.id": "header:index", "message.id.stamp": "uuid"},
}
WORKLOADS = {
    "librdkafka": Workload(20_000, codec="lz4", size=1000, request_timeout_ms=3000),
    "java": Workload(20_000, headers=True, request_timeout_ms=3000),
    "sarama": Workload(20_000, protocol="0.10.2.0", request_timeout_ms=3000),
}
CONSUMERS = {"librdkafka": "librdkafka", "sarama": "sarama-0.10"}
STEP = 1 / 10
# Most of the heap is fingerprints of the last `retry.window`, so it is only level at a level rate.
ROUND_SECONDS = 25


def suffer(cluster: Cluster, proxy: Proxy, producers: Sequence[Producer], turn: int) -> None:
    faults.send_undisturbed(producers, STEP)
    for fault in (Fault.DROP_AND_CLOSE, Fault.DROP_AND_RESET):
        faults.lose_an_answer(cluster.relay, fault, producers, STEP)
        faults.lose_an_answer_to_clients(proxy, fault, producers, STEP)
    faults.cut_links(cluster.relay, producers, STEP)
    faults.stall_brokers(cluster, producers, STEP, front=proxy.relay)
    if turn % 4 == 3:
        faults.restart_leader(cluster, producers, STEP)


def one_round(cluster: Cluster, proxy: Proxy, folder: Path, turn: int) -> int:
    """New topics and processes under the same client IDs. Returns how many records were stored."""
    with Lab(cluster, folder) as lab:
        producers = {
            name: lab.producer(name, proxy.address, workload, client_id=name, held=True)
            for name, workload in WORKLOADS.items()
        }
        for writer, reader in CONSUMERS.items():
            lab.consumer(reader, proxy.address, producers[writer].topic)
        suffer(cluster, proxy, list(producers.values()), turn)
        verdicts = {name: lab.verdict(producer) for name, producer in producers.items()}
    for name, verdict in verdicts.items():
        assert not verdict.lost, f"{name}: {verdict}"
        assert not verdict.duplicated, f"{name}: {verdict}"
        cluster.delete_topic(producers[name].topic)
    return sum(verdict.stored for verdict in verdicts.values())


def flatness(name: str, unit: str, series: Sequence[float]) -> Finding:
    quarter = max(len(series) // 4, 1)
    label = f"{name}, last quarter against the second"
    return Finding(label, unit, series[-quarter:], series[quarter : 2 * quarter], at_most=1.1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: 20")
    end = time.monotonic() + parser.parse_args().minutes * 60
    heap: list[float] = []
    descriptors, stored = [], 0
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(Path(name)) as cluster,
        Lab(cluster, Path(name)) as lab,
    ):
        proxy = lab.proxy(CONFIG, relayed=True)
        while time.monotonic() < end or len(heap) < 2:
            next_round = time.monotonic() + ROUND_SECONDS
            stored += one_round(cluster, proxy, lab.folder, len(heap))
            heap.append(meter.resident(proxy.pid, "RssAnon") / meter.MIB)
            descriptors.append(meter.descriptors(proxy.pid))
            print(
                f"{stored:>10,} records {heap[-1]:>6.1f} MiB {descriptors[-1]:>4} descriptors",
                flush=True,
            )
            time.sleep(max(next_round - time.monotonic(), 0))
    findings = [flatness("Heap", "MiB", heap), flatness("Descriptors", "count", descriptors)]
    print(f"\n{len(heap)} rounds, nothing lost or duplicated\n\n{table(findings)}")
    sys.exit(any(finding.margin < 1 for finding in findings))


if __name__ == "__main__":
    main()
