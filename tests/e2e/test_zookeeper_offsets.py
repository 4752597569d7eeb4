"""Runs the procedure of docs/clients.md for offsets that OffsetCommit v0 left in ZooKeeper."""

import os
import re
import shlex
from pathlib import Path

import pytest

from rig import artifacts, old_api
from rig.process import run
from rig.records import Batch, Record
from rig.site import Site

PAGE = Path(__file__).resolve().parents[2] / "docs/clients.md"
TOOLS = {
    "zookeeper-shell.sh": ["org.apache.zookeeper.ZooKeeperMainWithTlsSupportForKafka", "-server"],
    "kafka-consumer-groups.sh": ["kafka.admin.ConsumerGroupCommand"],
}


def follow_the_manual(cluster, group, folder):
    for name, (main_class, *arguments) in TOOLS.items():
        command = artifacts.java(artifacts.broker_classpath(cluster.version), main_class)
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(command + arguments)} "$@"\n')
        (folder / name).chmod(0o755)
    script = re.search(r"```sh\n(zookeeper-shell.*?)```", PAGE.read_text(), re.DOTALL)[1]
    variables = [
        f"PATH={folder}:{os.environ['PATH']}",
        f"ZOOKEEPER={cluster.zookeeper_address}",
        f"BROKERS={cluster.direct}",
        f"GROUP={group}",
    ]
    run(["env", *variables, "sh", "-ec", script], cwd=folder)


@pytest.mark.long
@pytest.mark.parametrize("site", ["proxied-2.8.2"], indirect=True)
def test_offsets_are_carried_over_from_zookeeper(site, tmp_path):
    group = topic = site.topic(partitions=2)
    site.cluster.coordinator(group)
    offsets = [3, 7]

    def seen_from(side):
        with side.connect() as connection:
            return [old_api.fetch_offset(connection, 0, group, topic, p).offset for p in (0, 1)]

    direct = Site(site.lab, proxied=False)
    for partition, offset in enumerate(offsets):
        site.write(topic, [Batch([Record(b"")] * 10)], partition)
        with direct.connect() as connection:
            old_api.commit_offset(connection, 0, group, topic, offset, partition=partition)
    assert (seen_from(direct), seen_from(site)) == (offsets, [-1, -1])

    follow_the_manual(site.cluster, group, tmp_path)

    assert seen_from(site) == offsets
