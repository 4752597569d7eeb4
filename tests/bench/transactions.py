"""A plain copier through commit = transaction, against the same one with its own transactions."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from rig.cluster import Cluster
from rig.lab import Lab
from rig.pipeline import Pipeline

RECORDS_PER_COMMIT = 1000
ROUTES = ("own transactions", "oncegate")


def copy_once(cluster: Cluster, folder: Path, route: str, options: argparse.Namespace) -> float:
    """Returns records a second, from the first poll that has any to the last commit."""
    pipeline = Pipeline(cluster, "bench", partitions=options.partitions)
    pipeline.feed(options.records, options.size)
    proxied = route == "oncegate"
    with Lab(cluster, folder) as lab:
        copier = lab.copier(
            "librdkafka-c",
            lab.proxy(pipeline.config(), brokers=cluster.direct).address
            if proxied
            else cluster.direct,
            pipeline,
            # With a full queue, librdkafka would stop fetching for a second.
            {"session.timeout.ms": 45_000, "queued.min.messages": 10_000_000},
            hold=RECORDS_PER_COMMIT,
            every=RECORDS_PER_COMMIT,
            transactions=not proxied,
        )
        copier.wait_for("the last commit", lambda: copier.records["committed"] >= options.records)
    outputs = pipeline.settled_outputs()
    assert sorted(record.value or b"" for record in outputs.committed) == sorted(pipeline.inputs)
    for topic in (pipeline.input, pipeline.output):
        cluster.delete_topic(topic)
    return len(pipeline.inputs) / (copier.last_committed_at - copier.first_polled_at)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench transactions", description=__doc__)
    for name, default in {"records": 100_000, "size": 100, "partitions": 3, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    rates: dict[str, list[float]] = {route: [] for route in ROUTES}
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        print(f"Kafka {cluster.version}, three brokers, {os.cpu_count()} cores, {vars(options)}")
        for turn in range(1 + options.rounds):
            for route in ROUTES if turn % 2 else reversed(ROUTES):
                rate = copy_once(cluster, Path(folder), route, options)
                print(f"{turn or 'warm-up':<8} {route:<18} {rate:>8,.0f} records/s", flush=True)
                rates[route] += [rate] if turn else []
    own, proxied = (statistics.median(rates[route]) for route in ROUTES)
    print(f"medians: {own:,.0f} and {proxied:,.0f} records/s; ratio {proxied / own:.2f}")


if __name__ == "__main__":
    main()
