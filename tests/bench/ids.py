"""The message-ID index with a full window: alone, beside LMDB, and inside the proxy."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import confluent_kafka

from rig.checker import count_records
from rig.cluster import Cluster
from rig.lab import Lab
from rig.process import Command, run
from rig.proxy import Proxy

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "build/release"
ROUTES = ("plain", "ids")
ROUNDS = 3


def build() -> Path:
    program = RELEASE / "bench-ids"
    ours: Command = [
        RELEASE / "proxy/libproxy.a",
        RELEASE / "proxy/libcore.a",
        RELEASE / "protocol/libprotocol.a",
    ]
    theirs = run(["pkg-config", "--libs", "lmdb", "yajl", "libxxhash", "libisal"]).split()
    theirs += ["-lz", "-llz4", "-lzstd", "-lsnappy", "-pthread"]
    flags = ["-O2", "-std=c11", "-D_GNU_SOURCE", f"-I{ROOT}"]
    run(["cc", *flags, "-o", program, Path(__file__).with_suffix(".c"), *ours, *theirs])
    return program


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def time_a_cold_start(proxy: Proxy, index: Path) -> float:
    with index.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        began = time.monotonic()
        proxy.start()
        took = time.monotonic() - began
        while file.read(1 << 20):  # back into the page cache, as after some use
            pass
    return took


def write(cluster: Cluster, proxy: Proxy, route: str, count: int) -> float:
    """Returns records for each second of the proxy's CPU time."""
    topic = cluster.create_topic(route, partitions=3)
    settings = {"queue.buffering.max.messages": 0, "client.id": topic}
    producer = confluent_kafka.Producer({"bootstrap.servers": str(proxy.address), **settings})
    before = cpu_seconds(proxy.pid)
    for number in range(count):
        producer.produce(topic, bytes(100), b"%036d" % number)
    producer.flush()
    producer.close()
    spent = cpu_seconds(proxy.pid) - before
    assert count_records(cluster, topic) == count
    cluster.delete_topic(topic)
    return count / spent


def measure_proxy(folder: Path, state: Path, options: argparse.Namespace) -> None:
    config: dict[str, dict[str, object]] = {
        "proxy": {"state.dir": state, "message.id.capacity": options.held, "threads": 1},
        "topic ids-*": {"message.id": "key"},
    }
    with Cluster(folder, size=1) as cluster, Lab(cluster, folder) as lab:
        proxy = lab.proxy(config, brokers=cluster.direct, start=False)
        print(f"{'proxy, cold start':<28} {time_a_cold_start(proxy, state / 'ids'):9.2f} s")
        assert "ID index" not in proxy.log, proxy.log
        rounds = [
            [write(cluster, proxy, route, options.timed) for route in ROUTES] for _ in range(ROUNDS)
        ]
    for route, rates in zip(ROUTES, zip(*rounds, strict=True), strict=True):
        overall, each = statistics.harmonic_mean(rates), ", ".join(f"{r:.0f}" for r in rates)
        print(f"{'proxy, ' + route:<28} {overall:9.0f} records/s (rounds: {each})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench ids", description=__doc__)
    parser.add_argument("--held", type=int, default=10_000_000, help="IDs in the window")
    parser.add_argument("--timed", type=int, default=2_000_000, help="IDs that are measured")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counts = [str(options.held), str(options.timed)]
        subprocess.run([str(build()), *counts, str(folder / "state"), name], check=True)
        (folder / "data.mdb").unlink()
        measure_proxy(folder, folder / "state", options)


if __name__ == "__main__":
    main()
