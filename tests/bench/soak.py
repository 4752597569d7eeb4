"""Real clients through a round of faults after another: memory and descriptors must stay flat."""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from kit import meter
from kit.report import Finding, table

from rig import faults
from rig.checker import read_log
from rig.cluster import Cluster
from rig.fleet import Fleet
from rig.lab import Lab
from rig.process import ROOT
from rig.producer import Producer, Workload
from rig.proxy import Config, Proxy
from rig.relay import Fault

EVIDENCE = ROOT / "build/soak"
STAMPED = "topic java-*"
# Windows that are full after a few minutes, so that what grows later is a leak.
CONFIG: Config = {
    "proxy": {"retry.window": "1m"},
    "topic sarama-*": {"retry.match": "content"},
    STAMPED: {"message.id": "header:index", "message.id.stamp": "uuid"},
}
WORKLOADS = {
    "librdkafka": Workload(20_000, codec="lz4", size=1000, request_timeout_ms=3000),
    # Java can retry a batch behind a later one. A key that is in both would need the repeat.
    "java": Workload(20_000, keys=20_000, headers=True, request_timeout_ms=3000),
    "sarama": Workload(20_000, protocol="0.10.2.0", request_timeout_ms=3000),
}
CONSUMERS = {"librdkafka": "librdkafka", "sarama": "sarama-0.10"}
STEP = 1 / 10
# Most of the heap is fingerprints of the last `retry.window`, so it is only level at a level rate.
ROUND_SECONDS = 25


def replace_an_instance(fleet: Fleet, producers: Sequence[Producer], turn: int) -> None:
    """Always the first, by a drain and by a kill in turn. The others' memory is measured."""
    instance = fleet.instances[0]
    if turn % 8 < 4:
        instance.stop()
    else:
        faults.destroy_before_the_answer(fleet.lab.cluster, [instance], producers, STEP)
    faults.send_undisturbed(producers, STEP)
    fleet.start()


def pass_the_first_answers(producers: Sequence[Producer]) -> None:
    """Behind a balancer, those of a connection's first second are not covered if they are lost."""
    faults.send_undisturbed(producers, STEP / 10)
    time.sleep(1.1)
    faults.send_undisturbed(producers, STEP / 10)


def suffer(
    cluster: Cluster, proxy: Proxy | Fleet, producers: Sequence[Producer], turn: int
) -> None:
    faults.send_undisturbed(producers, STEP)
    for fault in (Fault.DROP_AND_CLOSE, Fault.DROP_AND_RESET):
        faults.lose_an_answer(cluster.relay, fault, producers, STEP)
        if isinstance(proxy, Fleet):
            pass_the_first_answers(producers)
        faults.lose_an_answer_to_clients(proxy, fault, producers, STEP)
    faults.cut_links(cluster.relay, producers, STEP)
    faults.stall_brokers(cluster, producers, STEP, front=proxy.relay)
    if turn % 4 == 3:
        faults.restart_leader(cluster, producers, STEP)
    if turn % 4 == 1 and isinstance(proxy, Fleet):
        replace_an_instance(proxy, producers, turn)


def keep_evidence(cluster: Cluster, folder: Path, topic: str) -> None:
    shutil.rmtree(EVIDENCE, ignore_errors=True)
    EVIDENCE.mkdir(parents=True)
    for log in folder.glob("*/*.log"):
        shutil.copy(log, EVIDENCE / f"{log.parent.name}-{log.name}")
    records = read_log(cluster, topic).by_position().items()
    (EVIDENCE / topic).write_text("".join(f"{at} {record}\n" for at, record in records))


def one_round(cluster: Cluster, proxy: Proxy | Fleet, folder: Path, turn: int) -> int:
    """New topics and processes under the same client IDs. Returns how many records were stored."""
    # A fleet's clients have an address each, and so need not share a home.
    addresses = itertools.cycle(proxy.entrances if isinstance(proxy, Fleet) else [proxy.address])
    # A process for each round would make a pool, whose retries a takeover does not recognise.
    suffix = f"-{turn % 8}" if isinstance(proxy, Fleet) else ""
    with Lab(cluster, folder) as lab:
        producers = {
            name: lab.producer(name, next(addresses), workload, client_id=name + suffix, held=True)
            for name, workload in WORKLOADS.items()
        }
        for writer, reader in CONSUMERS.items():
            lab.consumer(reader, proxy.address, producers[writer].topic)
        suffer(cluster, proxy, list(producers.values()), turn)
        verdicts = {name: lab.verdict(producer) for name, producer in producers.items()}
    for name, verdict in verdicts.items():
        if verdict.lost or verdict.duplicated:
            keep_evidence(cluster, folder, producers[name].topic)
            sys.exit(f"{name}: {verdict}; the logs and the topic's records are in {EVIDENCE}")
        cluster.delete_topic(producers[name].topic)
    return sum(verdict.stored for verdict in verdicts.values())


def flatness(name: str, unit: str, series: Sequence[float]) -> Finding:
    quarter = max(len(series) // 4, 1)
    label = f"{name}, last quarter against the second"
    return Finding(label, unit, series[-quarter:], series[quarter : 2 * quarter], at_most=1.1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: 20")
    parser.add_argument("--fleet", action="store_true", help="three instances behind HAProxy")
    options = parser.parse_args()
    end = time.monotonic() + options.minutes * 60
    heap: list[float] = []
    descriptors, stored = [], 0
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(Path(name)) as cluster,
        Lab(cluster, Path(name)) as lab,
    ):
        proxy: Proxy | Fleet
        if options.fleet:
            config = {**CONFIG, STAMPED: {**CONFIG[STAMPED], "message.id.scope": "cluster"}}
            proxy = lab.keep(Fleet(lab, config, relayed=True, entrances=len(WORKLOADS)))
        else:
            proxy = lab.proxy(CONFIG, relayed=True)
        pids = [each.pid for each in lab.proxies[options.fleet :]]
        while time.monotonic() < end or len(heap) < 2:
            next_round = time.monotonic() + ROUND_SECONDS
            stored += one_round(cluster, proxy, lab.folder, len(heap))
            heap.append(sum(meter.resident(pid, "RssAnon") for pid in pids) / meter.MIB)
            descriptors.append(sum(map(meter.descriptors, pids)))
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
