"""Runs legacy clients through the same faults directly and through oncegate."""

import argparse
import contextlib
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rig import faults
from rig.checker import Verdict
from rig.cluster import Cluster
from rig.copier import paused
from rig.fleet import Fleet
from rig.lab import Lab
from rig.pipeline import Outcome, Pipeline
from rig.producer import Producer, Workload
from rig.proxy import Proxy
from rig.relay import Fault

ROWS = ("acknowledged", "failed", "stored", "lost", "duplicated", "reordered")


@dataclass(frozen=True)
class Scene:
    title: str
    client: str
    workload: Workload
    # Takes the direct producer, and then the proxied one.
    play: Callable[[Lab, Proxy, Sequence[Producer]], None]


def lose_answers(lab: Lab, _: Proxy, producers: Sequence[Producer]) -> None:
    for fault in (Fault.DROP_AND_CLOSE, Fault.DROP_AND_RESET):
        progress(fault.value)
        faults.lose_an_answer(lab.cluster.relay, fault, producers, 0.25)
    progress("link cut with a write in flight")
    faults.cut_links(lab.cluster.relay, producers, 0.25)


def kill_broker(lab: Lab, _: Proxy, producers: Sequence[Producer]) -> None:
    progress("link cut with a write in flight")
    faults.cut_links(lab.cluster.relay, producers, 0.25)
    progress("kill -9 and restart")
    faults.restart_leader(lab.cluster, producers, 0.5)


def stall_broker(lab: Lab, proxy: Proxy, producers: Sequence[Producer]) -> None:
    progress("no write gets through for longer than the producer waits")
    for producer, front in zip(producers, (lab.cluster.relay, proxy.relay), strict=True):
        faults.stall_brokers(lab.cluster, [producer], 0.25, front=front)


def kill_proxy(lab: Lab, proxy: Proxy, producers: Sequence[Producer]) -> None:
    direct, proxied = producers
    progress("kill -9 and restart with a write in flight; the direct link is cut instead")
    faults.kill_before_the_answer(lab.cluster, proxy, [proxied], 0.25)
    faults.cut_links(lab.cluster.relay, [direct], 0.25)


SCENES = (
    Scene(
        "The broker's answers get lost, and the producer retries",
        "kafka-python",
        Workload(10_000),
        lose_answers,
    ),
    Scene(
        "The broker stalls, and the producer times out and retries",
        "librdkafka",
        Workload(4000, request_timeout_ms=2000),
        stall_broker,
    ),
    Scene("oncegate is killed, and the producer retries", "librdkafka", Workload(4000), kill_proxy),
    Scene(
        "The broker dies, and the producer does not retry",
        "kafka-python",
        Workload(4000, acks=1, retries=0),
        kill_broker,
    ),
)


def progress(message: str) -> None:
    print(f"  ... {message}", flush=True)


def perform(scene: Scene, lab: Lab, proxy: Proxy) -> bool:
    """Returns whether the proxied producer had each of its records stored exactly once."""
    print(f"\n{scene.title}")
    producers = [
        lab.producer(scene.client, bootstrap, scene.workload, held=True)
        for bootstrap in (lab.cluster.relayed, proxy.address)
    ]
    progress(f"{scene.client} sends {scene.workload.count:,} records on each route")
    faults.send_undisturbed(producers, 0.1)
    scene.play(lab, proxy, producers)
    direct, proxied = (lab.verdict(producer) for producer in producers)
    print_side_by_side(direct, proxied)
    return proxied.is_exactly_once and proxied.stored == scene.workload.count


def perform_copying(lab: Lab) -> bool:
    """Returns whether each input of the proxied copier has exactly one output."""
    print("\nAn app reads, writes and commits, and dies before the commit")
    pipelines = [Pipeline(lab.cluster, "copier") for _ in range(2)]
    proxy = lab.proxy(pipelines[1].config())
    routes = zip((lab.cluster.relayed, str(proxy.address)), pipelines, strict=True)
    copiers = [lab.copier("kafka-python", *route) for route in routes]
    progress("kafka-python copies 2,000 records on each route; oncegate has commit = transaction")
    with paused(copiers, 2000):
        progress("kill -9 and restart between flush and commit")
        for copier in copiers:
            copier.restart()
    direct, proxied = (pipeline.outcome() for pipeline in pipelines)
    print_side_by_side(direct, proxied, list(vars(proxied)))
    return proxied.is_exactly_once


def perform_takeover(lab: Lab) -> bool:
    """Returns whether the producer that goes through the fleet had each record stored once."""
    print("\nThree instances behind HAProxy, and one is killed with its disk")
    workload = Workload(4000)
    with Fleet(lab, joined=False) as lone, Fleet(lab) as fleet:
        producers = [
            lab.producer("librdkafka", each.address, workload, held=True) for each in (lone, fleet)
        ]
        progress(f"librdkafka sends {workload.count:,} records, without [fleet] and with it")
        faults.send_undisturbed(producers, 0.1)
        victims = lone.writers_of(producers[0].client_id) + fleet.writers_of(producers[1].client_id)
        progress("kill -9 of the instance that writes for it, with a write in flight; no restart")
        faults.destroy_before_the_answer(lab.cluster, victims, producers, 0.25)
        control, joined = (lab.verdict(producer) for producer in producers)
    print_side_by_side(control, joined, headings=("no fleet", "fleet"))
    return joined.is_exactly_once and joined.stored == workload.count


def print_side_by_side(
    direct: Verdict | Outcome,
    proxied: Verdict | Outcome,
    rows: Sequence[str] = ROWS,
    headings: tuple[str, str] = ("direct", "oncegate"),
) -> None:
    print(f"\n  {'records':<14}{headings[0]:>10}{headings[1]:>12}")
    for row in rows:
        print(f"  {row:<14}{getattr(direct, row):>10,}{getattr(proxied, row):>12,}")


def keep_running(cluster: Cluster, proxy: Proxy) -> None:
    print(
        f"\nKafka and oncegate are still up. Topics are created on first use.\n\n"
        f"  through oncegate   {proxy.address}\n"
        f"  direct             {cluster.direct}\n"
        f"  oncegate's log     {proxy.log_path}\n\n"
        f"For example: echo hello | kcat -P -b {proxy.address} -t greetings\n"
        f"Ctrl-C stops both and deletes their data.",
        flush=True,
    )
    with contextlib.suppress(KeyboardInterrupt):
        signal.pause()


def run_demo(folder: Path, *, keep: bool) -> bool:
    cluster = Cluster(folder, size=1, settings={"auto.create.topics.enable": "true"})
    print(f"Starting a throwaway Kafka {cluster.version}, and oncegate in front of it", flush=True)
    with cluster, Lab(cluster, folder) as lab:
        proxy = lab.proxy(relayed=True)
        outcomes = [perform(scene, lab, proxy) for scene in SCENES]
        outcomes += [perform_copying(lab), perform_takeover(lab)]
        if keep:
            proxy.stop()
            keep_running(cluster, lab.proxy())
    return all(outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave Kafka and oncegate running")
    keep = parser.parse_args().keep
    # However the demo is ended, it stops what it started.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="oncegate-demo-") as folder:
            return 0 if run_demo(Path(folder), keep=keep) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
