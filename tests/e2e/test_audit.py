"""`oncegate audit` on topics that were written straight to the brokers."""

import contextlib
import json
import os
import pty
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from rig import api, faults
from rig.checker import count_records
from rig.clients import ALL_CODECS, CLIENTS
from rig.cluster import Cluster
from rig.net import unused_address
from rig.process import run
from rig.producer import Workload
from rig.proxy import BINARY, render_ini
from rig.records import Batch, Record, fine_timestamp
from rig.relay import Fault
from rig.transactions import Transactor
from rig.wait import PATIENCE, wait_for
from rig.wire import Api

KEEP_TIMESTAMPS = {"librdkafka", "kafka-python", "java"}
OWN_CLIENT_ID = "oncegate"
HOUR = 3_600_000


def oncegate(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    result = subprocess.run([BINARY, *arguments], text=True, timeout=2 * PATIENCE, **options)
    assert not re.search("Sanitizer|runtime error:", result.stderr or ""), result.stderr
    return result


class Auditor:
    """Its long request.timeout keeps the audit from giving up on a loaded machine."""

    def __init__(self, lab, login=None, timeout="60s"):
        self.path = lab.folder / "audit.ini"
        cluster = {"bootstrap.servers": lab.cluster.relayed} | (login or {})
        self.settings = render_ini({"proxy": {"request.timeout": timeout}, "cluster": cluster})
        self.path.write_text(self.settings)

    def run(self, *arguments, **options):
        return oncegate("audit", "--config", self.path, *arguments, **options)

    def reports(self, *arguments):
        """Also checks what must hold for all advice."""
        result = self.run("--json", *arguments)
        assert result.returncode == 0, result.stderr
        reports = json.loads(result.stdout)["topics"]
        for report in (report for report in reports if report["config"]):
            self._check_advice(report)
        return {report["topic"]: report for report in reports}

    def report(self, topic, *flags):
        return self.reports(*flags, topic)[topic]

    def _check_advice(self, report):
        pasted = self.path.with_name("pasted.ini")
        pasted.write_text(self.settings + report["config"])
        checked = oncegate("--config", pasted, "--check")
        assert checked.returncode == 0, checked.stderr
        if "= content" in report["config"] or "message.id" in report["config"]:
            assert report["config"].splitlines()[1] == "dedup = observe"
            assert "Evidence: " in report["advice"]


@pytest.fixture
def audit(lab):
    return Auditor(lab)


def counts(report):
    return report["records"], report["retries"], report["repeats"]


def notes(report):
    return " ".join(report["notes"])


def numbered(count, start=0, **fields):
    fields = {"timestamp": fine_timestamp()} | fields
    return [Record(b"secret-%d" % n, **fields) for n in range(start, start + count)]


def write(cluster, topic, *batches, partition=0, codec="none"):
    with api.connect_to_leader(cluster.direct, topic, partition) as leader:
        for records in batches:
            api.check(api.produce(leader, topic, Batch(records, codec), partition=partition).error)
    return topic


def with_a_retry(cluster, **options):
    """A topic of 13 records, of which offsets 10 to 12 repeat 7 to 9."""
    records = numbered(10, key=b"secret-key", headers=((b"name", b"secret-header"),))
    return write(cluster, cluster.create_topic(**options), records, records[7:])


def send_file(cluster, topic, path):
    idempotent = ["-X", "enable.idempotence=true"]
    run(["kcat", "-P", "-b", str(cluster.direct), "-t", topic, *idempotent, "-l", path])


# --- Counts ---


def test_lost_answers_count_as_the_checker_counts_them(lab, cluster, audit, measured):
    codecs = {"librdkafka": "zstd", "java": "lz4", "sarama": "snappy", "kafkajs": "gzip"}
    producers = [
        lab.producer(name, cluster.relayed, Workload(codec=codecs.get(name, "none")), held=True)
        for name in CLIENTS
    ]
    faults.send_undisturbed(producers, share=0.6)
    for fault in (Fault.DROP_AND_CLOSE, Fault.DROP_AND_RESET):
        faults.lose_an_answer(cluster.relay, fault, producers, share=0.05)
    verdicts = [lab.verdict(producer) for producer in producers]

    reports = audit.reports(*(producer.topic for producer in producers))

    for producer, verdict in zip(producers, verdicts, strict=True):
        report, is_stable = reports[producer.topic], producer.client.name in KEEP_TIMESTAMPS
        expected = (verdict.duplicated, 0) if is_stable else (0, verdict.duplicated)
        measured(producer.client.name, "{} records, {} retries, {} repeats".format(*counts(report)))
        assert verdict.duplicated > 0
        assert counts(report) == (verdict.stored, *expected), producer.topic
        assert report["without_producer_id"] == verdict.stored
        assert f"retry.match = {'timestamp' if is_stable else 'content'}\n" in report["config"]


def test_heartbeats_are_no_retries(lab, cluster, audit):
    beats = Workload(count=60, payload="alive", keys=1)
    alone = {"batch.num.messages": "1", "linger.ms": "0"}
    workloads = [
        beats,
        replace(beats, settings=alone),
        replace(beats, settings=alone, keys=3),
        replace(beats, settings=alone, timestamp=fine_timestamp()),
    ]
    producers = [
        lab.producer("librdkafka", cluster.direct, each, topic=cluster.create_topic(replicas=[1]))
        for each in workloads
    ]

    reports = audit.reports(*(producer.finish().topic for producer in producers))

    for workload, report in zip(workloads, reports.values(), strict=True):
        assert (report["retries"], report["repeats"]) == (0, report["records"] - workload.keys)
        assert report["records"] >= workload.count
        assert report["config"] is None


def test_a_file_that_is_sent_twice_has_no_retries(cluster, audit, tmp_path):
    topic, file = cluster.create_topic(partitions=3), tmp_path / "orders"
    file.write_text("".join(f'{{"order": {{"id": {n}}}}}\n' for n in range(500)))
    for _ in range(2):
        send_file(cluster, topic, file)

    plain, by_id = audit.report(topic), audit.report(topic, "--id", "json:order.id")

    assert counts(plain) == (1000, 0, 500)
    assert plain["without_producer_id"] == 0
    assert (plain["repeated_ids"], plain["config"]) == (None, None)
    assert "--id" in plain["advice"]
    assert by_id["repeated_ids"] == 500
    assert "message.id = json:order.id\n" in by_id["config"]


def test_a_replay_that_keeps_its_timestamps_has_no_retries(cluster, audit):
    start = fine_timestamp() - 2 * HOUR
    hours = [numbered(5, 5 * n, timestamp=start + n * HOUR) for n in range(3)]

    report = audit.report(write(cluster, cluster.create_topic(), *hours, *hours))

    assert counts(report) == (30, 0, 15)
    assert report["repeats_by_kind"]["replayed"] == 15


def test_an_id_is_advised_only_if_its_values_agree(cluster, audit):
    def event(number, now):
        return Record(b"%d" % number, b"customer", ((b"id", b"%d" % number),), now)

    now, topic = fine_timestamp(), cluster.create_topic(partitions=2)
    write(cluster, topic, [event(n, now - HOUR) for n in range(3)], [Record(b"no ID")])
    write(cluster, topic, [event(1, now)], partition=1)

    by_header, by_key = (audit.report(topic, "--id", source) for source in ("header:id", "key"))

    assert [by_header[name] for name in ("repeated_ids", "changed_ids", "without_id")] == [1, 0, 1]
    assert "message.id = header:id\nmessage.id.window = 3h\n" in by_header["config"]
    assert (by_key["repeated_ids"], by_key["config"]) == (3, None)
    assert "would lose records" in by_key["advice"]


# --- Kinds of topic ---


def test_a_retry_is_found_in_every_codec(cluster, audit):
    topic, records = cluster.create_topic(), numbered(10)
    for codec in ALL_CODECS:
        write(cluster, topic, records, codec=codec)

    assert counts(audit.report(topic)) == (50, 40, 0)


def test_timestamps_that_cannot_show_a_retry_are_named(cluster, audit):
    coarse = numbered(10, timestamp=fine_timestamp() // 1000 * 1000)
    undated = numbered(10, timestamp=-1)
    appended = {"message.timestamp.type": "LogAppendTime"}
    topics = {
        "LogAppendTime": with_a_retry(cluster, configs=appended),
        "whole seconds": write(cluster, cluster.create_topic(), coarse, coarse[7:]),
        "no timestamp": write(cluster, cluster.create_topic(), undated, undated[7:]),
    }

    reports = audit.reports(*topics.values())

    for cause, topic in topics.items():
        assert counts(reports[topic]) == (13, 0, 3)
        assert cause in notes(reports[topic])
        assert "retry.match = content" in reports[topic]["config"]


def test_only_committed_records_count(cluster, audit):
    topic = cluster.create_topic()
    transactor = Transactor(cluster, topic, timestamp=fine_timestamp())
    transactor.begin([b"a", b"b", b"c"]).abort()
    transactor.begin([b"a", b"b", b"c"]).commit()
    transactor.begin([b"a", b"b"])

    report = audit.report(topic)

    transactor.abort()
    assert counts(report) == (3, 0, 0)
    assert "3 records of aborted transactions" in notes(report)
    assert "2 offsets behind an open transaction" in notes(report)


def test_a_compacted_topic_gets_no_setting_that_drops(lab, cluster, audit):
    configs = {"cleanup.policy": "compact", "segment.ms": 10, "min.cleanable.dirty.ratio": 0}
    topic, now = cluster.create_topic(configs=configs, replicas=[1]), fine_timestamp()
    for age, keys in enumerate([b"xaxbx", b"xxx", b"cx", b"a"], -4):
        batch = [Record(b"v", bytes([key]), timestamp=now + 1000 * age) for key in keys]
        write(cluster, topic, batch)
    wait_for("compaction", lambda: len(lab.log(topic).records) == 5)

    report = audit.report(topic, "--id", "key")

    assert counts(report) == (5, 0, 1)
    assert "6 offsets had been removed by compaction" in notes(report)
    assert report["config"] is None


@pytest.mark.long
def test_old_message_formats_are_read(older_lab):
    lab = older_lab("2.8.2")
    producers = []
    for version, codec in [("0.9.0", "none"), ("0.9.0", "gzip"), ("0.10.2", "snappy")]:
        topic = lab.cluster.create_topic(configs={"message.format.version": version})
        workload = Workload(count=200, codec=codec)
        producers += [lab.producer("java", lab.cluster.relayed, workload, topic=topic, held=True)]
    faults.send_undisturbed(producers, share=0.5)
    faults.lose_an_answer(lab.cluster.relay, Fault.DROP_AND_CLOSE, producers, share=0.1)

    reports = Auditor(lab).reports(*(producer.finish().topic for producer in producers))

    for format, (topic, report) in zip([0, 0, 1], reports.items(), strict=True):
        with api.connect_to_leader(lab.cluster.direct, topic) as leader:
            assert api.fetch_bytes(leader, topic, 0, 0)[16] == format
        extra = count_records(lab.cluster, topic) - 200
        assert extra > 0
        assert counts(report) == (200 + extra, *((extra, 0) if format else (0, extra)))


def test_since_begins_that_long_ago(cluster, audit):
    topic, old = cluster.create_topic(partitions=2), numbered(5, timestamp=fine_timestamp() - HOUR)
    write(cluster, topic, old, old, numbered(3, 5))
    write(cluster, topic, numbered(2, 8, timestamp=old[0].timestamp), partition=1)

    assert counts(audit.report(topic, "--since", "30m")) == (3, 0, 0)
    assert counts(audit.report(topic, "--since=2h")) == (15, 5, 0)


def test_empty_and_many_partitions(cluster, audit):
    empty, wide = cluster.create_topic(), cluster.create_topic(partitions=70, replicas=[1])
    for partition in range(0, 70, 3):
        records = numbered(2, 2 * partition)
        write(cluster, wide, records, records[1:], partition=partition)

    reports = audit.reports(empty, wide, empty)

    assert [counts(report) for report in reports.values()] == [(0, 0, 0), (72, 24, 0)]
    assert audit.run(empty).stdout.endswith("There were no records to judge.\n")


def test_a_topic_that_outgrows_the_memory_is_read_to_its_end(cluster, audit, tmp_path):
    topic, file, count = cluster.create_topic(replicas=[1]), tmp_path / "lines", 500_000
    file.write_text("".join(f"{n}\n" for n in range(count)))
    early, late = numbered(5), numbered(3, 5)
    write(cluster, topic, early, early)
    send_file(cluster, topic, file)
    write(cluster, topic, late, late, numbered(1))

    small, large = audit.report(topic, "--memory", "64MiB"), audit.report(topic)

    assert small["horizon"] < count < large["horizon"]
    assert counts(small) == (count + 17, 8, 0)
    assert "raise --memory" in notes(small)
    assert large["retries"] + large["repeats"] == 9
    assert "--memory" not in notes(large)


def test_a_batch_that_outgrows_the_memory_is_left_out(cluster, audit):
    topic = with_a_retry(cluster)
    write(cluster, topic, [Record(bytes(5 << 20))], numbered(1, 10), codec="zstd")

    result = audit.run("--memory", "64MiB", "--json", topic)

    (report,) = json.loads(result.stdout)["topics"]
    assert (result.returncode, report["complete"], report["records"]) == (1, False, 14)
    assert "offset 13 that was left out, since it is too large for --memory" in result.stderr


# --- Faults ---


def audit_across(change, cluster, audit, topic):
    """Makes the change while the audit's first Fetch is on its way."""
    stalls = cluster.relay.faults(Fault.STALL_REQUESTS, OWN_CLIENT_ID)
    with ThreadPoolExecutor(1) as pool, cluster.relay.stall_requests(OWN_CLIENT_ID, Api.FETCH):
        report = pool.submit(audit.report, topic)
        cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, OWN_CLIENT_ID, stalls + 1)
        change()
    return report.result()


def test_a_leader_that_moves_is_followed(cluster, audit):
    topic = with_a_retry(cluster, replicas=[1])
    fetches = cluster.relay.requests(Api.FETCH, OWN_CLIENT_ID)

    def move():
        with api.connect_to_leader(cluster.direct, topic) as connection:
            api.reassign(connection, topic, 0, [2])
            wait_for("the move", lambda: is_refused(connection))

    def is_refused(connection):
        try:
            api.fetch(connection, topic, 0, 0)
        except api.KafkaError:
            return True

    assert counts(audit_across(move, cluster, audit, topic)) == (13, 3, 0)
    assert cluster.relay.requests(Api.FETCH, OWN_CLIENT_ID) > fetches + 1


def test_records_that_expire_or_arrive_meanwhile_do_not_count(cluster, audit):
    topic = with_a_retry(cluster, replicas=[1])

    def change():
        with api.connect_to_leader(cluster.direct, topic) as leader:
            api.delete_records(leader, topic, before=4)
        write(cluster, topic, numbered(5, 10))

    report = audit_across(change, cluster, audit, topic)

    assert counts(report) == (9, 3, 0)
    assert "4 offsets expired" in notes(report)


def test_a_lost_answer_to_the_audit_changes_nothing(cluster, audit):
    topic = with_a_retry(cluster)
    drops = cluster.relay.faults(Fault.DROP_AND_RESET, OWN_CLIENT_ID)
    for key in (Api.METADATA, Api.LIST_OFFSETS, Api.FETCH):
        cluster.relay.drop_answer(Fault.DROP_AND_RESET, OWN_CLIENT_ID, key)

    assert counts(audit.report(topic)) == (13, 3, 0)
    assert cluster.relay.faults(Fault.DROP_AND_RESET, OWN_CLIENT_ID) == drops + 3


@pytest.mark.long
def test_a_partition_without_a_leader_is_named_and_the_rest_is_read(lab, cluster):
    topic = with_a_retry(cluster, replicas=[1])
    with api.connect_to_leader(cluster.direct, topic) as connection:
        api.add_partition(connection, topic, 1, [3])
    cluster.retry("the partition", lambda: cluster.leader(topic, 1))
    cluster.brokers[3].stop()
    cluster.retry("no leader", lambda: cluster.metadata(topic).topics[topic][1].leader < 0)

    result = Auditor(lab, timeout="10s").run("--json", topic)

    (report,) = json.loads(result.stdout)["topics"]
    assert (result.returncode, report["complete"], counts(report)) == (1, False, (13, 3, 0))
    assert result.stderr.endswith("in 1 of 2 partitions: partition 1 has no leader\n")


# --- Output and refusals ---


def test_the_text_shows_where_and_when_but_no_payload(cluster, audit):
    topic = with_a_retry(cluster)

    text = audit.run(topic, "--id", "header:other", env=os.environ | {"LC_ALL": "C.UTF-8"}).stdout
    plain = audit.run(topic, env=os.environ | {"LC_ALL": "C"}).stdout
    report = audit.report(topic)

    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert {"records 13", "without a producer ID 13 100%", "retries 3 23.1%"} <= set(lines)
    assert "retries |█|" in lines
    assert "partition 0, offset 10-12, copy of 7" in text
    assert text.endswith(f"[topic {topic}]\nretry.match = timestamp\n")
    assert plain.isascii()
    assert "secret" not in text + json.dumps(report)
    (sample,), (burst,) = report["samples"], report["bursts"]
    assert (sample["offset"], sample["records"], sample["original_offset"]) == (10, 3, 7)
    assert burst["from"] <= sample["timestamp"] < burst["until"]


def test_progress_goes_to_the_terminal_and_is_erased(cluster, audit):
    terminal, its_end = pty.openpty()

    result = audit.run("--json", with_a_retry(cluster), stderr=its_end)

    os.close(its_end)
    shown = b""
    with open(terminal, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while piece := screen.read(4096):
            shown += piece
    assert shown.endswith(b"100% of 13 offsets\r\x1b[K")
    assert counts(json.loads(result.stdout)["topics"][0]) == (13, 3, 0)


def test_it_only_reads_and_a_missing_topic_gets_one_line(cluster, audit):
    topic, odd = with_a_retry(cluster), 'a"\x1b[2J\n%s'

    with cluster.relay.offer({}) as sent:
        result = audit.run("--json", "never-made", odd, "--", "-dash", topic)

    answer = json.loads(result.stdout)
    assert result.returncode == 1
    assert [line for line in result.stderr.splitlines() if not line.startswith("reading")] == [
        f"oncegate: topic {name} does not exist"
        for name in ("never-made", r'a"\x1b[2J\x0a%s', "-dash")
    ]
    assert [report["topic"] for report in answer["topics"]] == [topic]
    assert answer["errors"][0] == {"topic": "never-made", "error": "does not exist"}
    assert {key for key, _ in sent} == {Api.API_VERSIONS, Api.METADATA, Api.LIST_OFFSETS, Api.FETCH}


@pytest.mark.long
def test_a_broker_that_creates_topics_creates_none_for_it(tmp_path):
    with Cluster(tmp_path, size=1, settings={"auto.create.topics.enable": "true"}) as cluster:
        result = oncegate("audit", "--brokers", str(cluster.direct), "audited")
        api.auto_create(cluster.direct, "control")
        cluster.wait_until_in_sync("control")

        assert (result.returncode, result.stderr) == (1, "oncegate: topic audited does not exist\n")
        assert not cluster.metadata("audited").topics["audited"]


def test_it_logs_in_and_says_what_it_may_not_read(secured):
    topic, empty = with_a_retry(secured.cluster), secured.cluster.create_topic()

    assert counts(Auditor(secured, secured.login("alice")).report(topic)) == (13, 3, 0)
    for user, name in [("writer", topic), ("writer", empty), ("nobody", topic)]:
        result = Auditor(secured, secured.login(user)).run(name)
        line = f"oncegate: topic {name} may not be read; the audit needs the ACL Read on it\n"
        assert (result.returncode, result.stdout, result.stderr) == (1, "", line)


@pytest.mark.long
@pytest.mark.parametrize("issued", ["OAUTHBEARER", "GSSAPI"], indirect=True)
def test_it_logs_in_with_a_token_or_a_ticket(issued):
    topic = with_a_retry(issued.cluster)

    assert counts(Auditor(issued, issued.login()).report(topic)) == (13, 3, 0)


def test_a_cluster_that_cannot_be_reached_gets_one_line():
    result = oncegate("audit", "--brokers", str(unused_address()), "one", "two")

    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert "Kafka is not reached" in line


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "name a topic"),
        (["t", "--since"], "--since needs a value"),
        (["t", "--since", "yesterday"], "is not a duration"),
        (["t", "--id", "value"], "is not key, header:NAME or json:FIELD.FIELD"),
        (["t", "--id", "header:a\nb"], "message.id cannot be"),
        (["t", "--memory", "1MiB"], "is not between 64MiB"),
        (["t", "--json", "--json"], "--json is given twice"),
        (["t", "--listen", "x"], "unknown flag --listen"),
        (["t", "--config", "/nonexistent"], "/nonexistent"),
    ],
)
def test_wrong_flags_exit_with_2(arguments, complaint):
    result = oncegate("audit", "--brokers", str(unused_address()), *arguments)

    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in line
