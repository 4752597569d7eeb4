"""`oncegate audit` against kcat, which reads the same topic and prints nothing."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from kit.meter import MIB, hardware
from kit.report import Finding, table

from rig.cluster import Cluster
from rig.process import Command, need
from rig.proxy import BINARY

RATIO_TARGET = 0.7
# By default kcat pauses for a second whenever its queue is full, and waits at the log's end.
KCAT_SETTINGS = ["queued.min.messages=10000000", "queued.max.messages.kbytes=2097151"]
KCAT_SETTINGS += ["fetch.wait.max.ms=10", "check.crcs=true"]


class Shape(NamedTuple):
    name: str
    records: int
    size: int
    partitions: int
    codec: str = "none"
    flags: tuple[str, ...] = ()
    cap: int = 256  # MiB
    batch_size: int = 1_000_000


SHAPES = [
    Shape("100-byte records", 6_000_000, 100, 6),
    Shape("1 KiB records, one partition", 600_000, 1024, 1),
    Shape("100-byte records in zstd, --id key", 4_000_000, 100, 6, "zstd", ("--id", "key")),
    # The tables are full, and the batches nearly as large as that cap allows.
    Shape("4 MB zstd batches, --memory 64MiB", 1_500_000, 400, 8, "zstd", (), 64, 4_000_000),
]


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak: float  # of the resident memory, in MiB
    output: bytes


def measure(command: Command) -> Run:
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    seconds = time.monotonic() - began
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MIB, output)


def fill(cluster: Cluster, shape: Shape, records: int) -> str:
    """Every record is distinct, which is what fills the audit's tables."""
    topic = cluster.create_topic(partitions=shape.partitions)
    command = ["kcat", "-P", "-b", str(cluster.direct), "-t", topic, "-K:", "-z", shape.codec]
    command += ["-Xenable.idempotence=true", "-Xmessage.max.bytes=5000000", "-Xlinger.ms=1000"]
    command += [f"-Xbatch.size={shape.batch_size}"]
    filler = random.Random(1).randbytes(shape.size).hex().encode()[: shape.size - 20]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as kcat:
        assert kcat.stdin
        kcat.stdin.writelines(b"%010d:%010d%s\n" % (n, n, filler) for n in range(records))
    return topic


def compare(cluster: Cluster, shape: Shape, options: argparse.Namespace) -> list[Finding]:
    records = round(shape.records * options.scale)
    topic, brokers = fill(cluster, shape, records), str(cluster.direct)
    kcat = ["kcat", "-C", "-b", brokers, "-t", topic, "-e", "-q", "-f", ""]
    audit = [str(BINARY), "audit", "--brokers", brokers, "--json", f"--memory={shape.cap}MiB"]
    commands: dict[str, Command] = {
        "audit": [*audit, *shape.flags, topic],
        "kcat": [*kcat, *(f"-X{setting}" for setting in KCAT_SETTINGS)],
    }
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for turn in range(1 + options.rounds):
        for name in commands if turn % 2 else reversed(commands):
            run = measure(commands[name])
            runs[name] += [run] if turn else []
    cluster.delete_topic(topic)
    assert {json.loads(run.output)["topics"][0]["records"] for run in runs["audit"]} == {records}
    ours, theirs = ([records / run.seconds for run in runs[name]] for name in commands)
    costs = [[run.cpu_seconds * 1e9 / records for run in runs[name]] for name in commands]
    peak = max(run.peak for run in runs["audit"])
    return [
        Finding(shape.name, "records/s", ours, theirs, at_least=RATIO_TARGET),
        Finding(shape.name, "CPU ns each", costs[0], costs[1], at_most=round(1 / RATIO_TARGET, 2)),
        Finding(shape.name, "peak MiB", [peak], None, at_most=shape.cap),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench audit", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="after one to warm up; default: 5")
    parser.add_argument("--scale", type=float, default=1, help="of the topics; default: 1")
    options = parser.parse_args()
    need("kcat")
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), size=1) as cluster:
        print(f"Kafka {cluster.version}, one broker, {hardware()}, {vars(options)}", flush=True)
        print(table([row for shape in SHAPES for row in compare(cluster, shape, options)]))


if __name__ == "__main__":
    main()
