"""The admin routes, `oncegate status`, and the alert rules and dashboard of conf/."""

import contextlib
import ctypes
import json
import os
import re
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from rig import api, faults, messages, old_api
from rig.admin import Admin, promtool, watched
from rig.api import Error
from rig.net import unused_address
from rig.pipeline import Pipeline
from rig.producer import Workload
from rig.proxy import BINARY, LISTENER, Proxy
from rig.records import Batch, Record, fine_timestamp
from rig.relay import Fault
from rig.sender import Sender
from rig.wait import PATIENCE, wait_for
from rig.wire import Api, Connection

ROOT = Path(__file__).resolve().parents[2]


def dated(*values):
    return [Record(value, timestamp=fine_timestamp()) for value in values]


def start(lab, config=None, **options):
    proxy = lab.proxy(watched(config), **options)
    return proxy, Admin(proxy)


@pytest.fixture
def lonely(tmp_path):
    """A proxy whose Kafka is down."""
    with Proxy(tmp_path, unused_address(), watched({"proxy": {"journal": "false"}})) as proxy:
        proxy.start(wait_for="cannot reach Kafka")
        yield proxy


def status_command(*arguments):
    command = [BINARY, "status", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


# --- The routes ---


def test_without_kafka_it_is_healthy_and_not_ready(lonely):
    admin = Admin(lonely)

    assert admin.get("/healthz") == (200, "ok\n")
    assert admin.get("/readyz?verbose") == (503, "the cluster is not reached\n")
    assert admin.get("/readyz", "HEAD") == (503, "")
    assert (admin.metrics()("ready"), admin.metrics()("cluster_reachable")) == (0, 0)
    assert admin.degraded() == {"journal_off"}
    assert "is NOT ready" in admin.tables()
    assert "Connection refused" in admin.row("main")[-1]
    promtool("check", "metrics", stdin=admin.get("/metrics").text)


def test_bad_requests_and_idle_connections_keep_no_probe_out(lonely):
    admin = Admin(lonely)

    assert admin.get("/nothing").status == 404
    assert admin.get("/metrics", "POST", "x").status >= 400
    for junk in (b"\x16\x03\x01\0\xff\r\n\r\n", b"GET /" + b"x" * 20_000 + b" HTTP/1.1\r\n\r\n"):
        with Connection(admin.address) as peer, contextlib.suppress(ConnectionError):
            peer.socket.sendall(junk)
            assert peer.socket.recv(12).endswith((b" 400", b" 413"))
    for _ in range(100):
        with Connection(admin.address) as has_timeout:
            has_timeout.socket.sendall(b"GET /status HTTP/1.1\r\n\r\n")
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(Connection(admin.address)) for _ in range(40)]

        assert admin.get("/healthz").status == admin.get("/metrics").status == 200
        for oldest in idle[:8]:
            oldest.socket.settimeout(60)  # less than the proxy allows an idle one
            assert oldest.is_closed_by_peer()


@contextlib.contextmanager
def a_worker_held_up(proxy):
    """Stops one thread of the proxy, as a debugger does."""
    seize, interrupt, detach, any_child = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    tasks = Path(f"/proc/{proxy.pid}/task").iterdir()
    thread = next(int(t.name) for t in tasks if (t / "comm").read_text() == "oncegate-worker\n")
    if ptrace(seize, thread, None, None) != 0:
        pytest.skip(f"ptrace is not allowed here: {os.strerror(ctypes.get_errno())}")
    ptrace(interrupt, thread, None, None)
    os.waitpid(thread, any_child)
    try:
        yield
    finally:
        ptrace(detach, thread, None, None)


@pytest.mark.long
def test_a_busy_worker_holds_up_no_route_and_no_counter_falls(lab, cluster):
    proxy, admin = start(lab, {"proxy": {"threads": 1}})
    Sender(cluster).produce(proxy.address, Record(b"counted"))
    assert admin.metrics()("busy_workers") == 0

    with a_worker_held_up(proxy):
        assert admin.get("/healthz").status == 200
        metrics = admin.metrics()
        assert (metrics("busy_workers"), metrics("records_written_total")) == (1, 1)
        assert "Busy threads, whose rows may be old or missing: 1" in admin.tables()

    wait_for("the worker", lambda: admin.metrics()("busy_workers") == 0)


def test_a_stuck_write_shows_until_the_next_process_has_settled_it(lab, cluster):
    proxy, admin = start(lab, {"proxy": {"request.timeout": "1s"}})
    sender = Sender(cluster)
    assert admin.get("/readyz") == (200, "ready\n")
    broker = cluster.leader(sender.topic).id

    with (
        cluster.relay.stall_requests(sender.topic, Api.PRODUCE),
        sender.connect(proxy.address) as connection,
    ):
        sender.send(connection, Record(b"stuck"))
        (stuck,) = wait_for("a stuck partition", lambda: admin.status()["stuck"])
        metrics = admin.metrics()
        assert (stuck["topic"], stuck["waits_for"]) == (sender.topic, f"broker {broker}")
        assert stuck["last_error"] in proxy.log
        assert re.search(rf"{sender.topic} +0 .* \ds +1 +broker {broker} ", admin.tables())
        assert metrics("stuck_partitions") == 1
        assert metrics("oldest_open_write_age_seconds") >= 2
        assert metrics("upstream_retries_total", error="NETWORK_EXCEPTION") >= 1
        assert 0 < metrics("journal_used_bytes") < metrics("journal_capacity_bytes")

        proxy.send_signal(signal.SIGTERM)
        proxy.wait_for_log("draining")
        assert admin.get("/readyz") == (503, "draining\n")
        assert admin.get("/healthz").status == 200
        proxy.kill()
        proxy.start()
        assert admin.get("/readyz") == (503, "the journal is not settled\n")
        assert admin.metrics()("journal_unsettled_batches") == 1

    wait_for("readiness", lambda: admin.get("/readyz").status == 200)
    assert (admin.status()["stuck"], admin.metrics()("journal_used_bytes")) == ([], 0)
    assert lab.log(sender.topic).values == [b"stuck"]


@pytest.mark.long
def test_readiness_follows_an_outage_and_an_abandoned_write_is_a_degradation(lab, cluster):
    proxy, admin = start(lab, {"proxy": {"request.timeout": "1s", "delivery.timeout": "3s"}})
    sender = Sender(cluster)

    with cluster.relay.stall_answers(), sender.connect(proxy.address) as connection:
        sender.send(connection, Record(b"never"))
        assert wait_for("it", lambda: admin.status()["stuck"])[0]["waits_for"] == "a leader"
        wait_for("the outage", lambda: admin.get("/readyz").status == 503)
        assert admin.degraded() == {"write_abandoned"}
        assert admin.metrics()("write_failures_total", outcome="abandoned") == 1

    wait_for("readiness", lambda: admin.get("/readyz").status == 200)


# --- Counting ---


@pytest.mark.parametrize("mode", ["on", pytest.param("observe", marks=pytest.mark.long)])
def test_the_absorbed_counter_equals_the_duplicates_that_the_relay_caused(lab, measured, mode):
    """With one record in each request, and one request at a time, the relay can count records."""
    one_by_one = {
        "batch.num.messages": "1",
        "max.in.flight": "1",
        "reconnect.backoff.max.ms": "100",
    }
    workload = Workload(120, settings=one_by_one)
    proxy, admin = start(lab, {LISTENER: {"dedup": mode}}, relayed=True)
    producer = lab.producer("librdkafka", proxy.address, workload, held=True)
    # Behind the relay, the retry of a connection's first answer looks like a job that runs again.
    faults.send_undisturbed([producer], 0.1)
    for _ in range(4):
        faults.lose_an_answer_to_clients(proxy, Fault.DROP_AND_CLOSE, [producer], share=0.2)
    verdict, metrics = lab.verdict(producer), admin.metrics()
    caused = proxy.relay.requests(Api.PRODUCE, producer.client_id) - workload.count
    counted = [
        metrics(f"duplicates_{what}_total", topic=producer.topic)
        for what in ("absorbed", "observed")
    ]
    measured(f"dedup = {mode}", f"{caused} caused, {counted} counted; {verdict}")

    assert caused >= 4
    assert counted == ([caused, 0] if mode == "on" else [0, caused])
    assert (verdict.lost, verdict.duplicated) == (0, counted[1])
    assert metrics("records_written_total") == workload.count + counted[1]
    assert admin.client(producer.client_id)["duplicates_absorbed"] == counted[0]
    assert admin.degraded() == {mode} - {"on"}


def test_each_rule_counts_its_own_duplicates(lab, cluster):
    senders = {rule: Sender(cluster) for rule in ("unacknowledged", "timestamp", "content", "id")}
    rules = {
        f"topic {senders['content'].topic}": {"retry.match": "content"},
        f"topic {senders['id'].topic}": {"message.id": "key"},
        "proxy": {"message.id.capacity": 1000},
    }
    proxy, admin = start(lab, rules, relayed=True)

    with senders["unacknowledged"].unconfirmed(proxy.listen, Record(b"a")) as connection:
        connection.close()
        wait_for("the close", lambda: admin.status()["connections"] == 0)
    senders["unacknowledged"].produce(proxy.listen, Record(b"a"), Record(b"new"))
    records = dated(b"a", b"b")
    proxy.relay.drop_answer(Fault.DROP_AND_RESET, senders["timestamp"].topic)
    with pytest.raises(ConnectionError):
        senders["timestamp"].produce(proxy.address, *records)
    senders["timestamp"].produce(proxy.address, *records)
    for _ in range(4):
        senders["content"].produce(proxy.listen, Record(b"a"))
    for number in range(5):
        senders["id"].produce(proxy.listen, Record(b"%d" % number, key=b"once"))
    senders["id"].produce(proxy.listen, Record(b"without an ID"))
    cluster.relay.drop_answer(Fault.DROP_AND_CLOSE, senders["content"].topic)
    senders["content"].produce(proxy.listen, Record(b"retried"))
    assert senders["id"].produce(proxy.listen, Record(bytes(2**21), key=b"large")).error

    metrics = admin.metrics()
    expected = {"unacknowledged": 1, "timestamp": 2, "content": 3, "message.id": 4}
    assert metrics.nonzero("duplicates_absorbed_total", "rule") == expected
    for sender, count in zip(senders.values(), expected.values(), strict=True):
        assert metrics("duplicates_absorbed_total", topic=sender.topic) == count
        assert metrics("records_written_total", topic=sender.topic) == sender.stored == 2
    assert metrics.nonzero("upstream_retries_total", "error") == {"NETWORK_EXCEPTION": 1}
    assert metrics.nonzero("write_failures_total", "outcome") == {"refused": 1}
    ids = {"stored": 1, "repeated": 4, "differing": 4, "missing": 1}
    assert metrics.nonzero("message_ids_total", "result") == ids
    assert metrics("write_duration_seconds_count") == 7
    assert metrics("write_duration_seconds_sum") > 0
    assert metrics("broker_round_trip_seconds_bucket", le="+Inf") == 8
    assert admin.degraded() == {"id_missing"}
    promtool("check", "metrics", stdin=admin.get("/metrics").text)


@pytest.mark.long
def test_transactions_gates_and_held_commits_show(lab, cluster):
    atomic, held = Pipeline(cluster, "atomic"), Pipeline(cluster, "held")
    delayed = {f"group {held.group}": {"commit": "delay", "commit.delay": "1h"}}
    proxy, admin = start(lab, {**atomic.config(transaction_timeout="1s"), **delayed})
    members = [lab.member(proxy.address, pipeline) for pipeline in (atomic, held)]
    for member in members:
        member.pipeline.feed(3)
        member.join()
    assert admin.row(atomic.group)[1:5] == ["transaction", "127.0.0.1", "closed", "1"]
    for member in members:
        member.copy()
        assert member.commit() == Error.NONE

    metrics = admin.metrics()
    assert metrics.nonzero("transactions_total", "outcome") == {"committed": 1}
    assert metrics("transaction_commit_duration_seconds_count") == 1
    assert metrics.nonzero("gates", "state") == {"open": 1, "holding": 1}
    assert 0 < metrics("held_commit_age_seconds") < metrics("commit_delay_seconds") == 3600
    assert "transaction" in admin.client(atomic.output)["protection"]
    assert admin.row(atomic.group)[-1] == "the gate opens: the app has rejoined"
    assert not admin.degraded()

    atomic.feed(1)
    members[0].copy()
    assert wait_for("the timeout", admin.degraded) == {"commit_missing"}
    assert admin.metrics()("transactions_total", outcome="committed_alone") == 1
    promtool("check", "metrics", stdin=admin.get("/metrics").text)


def test_degradations_of_the_journal_the_id_index_and_a_link_show(lab, cluster):
    sender, pipeline = Sender(cluster), Pipeline(cluster, "hasty")
    small = {"journal.size": "32KiB", "message.id.capacity": 100}
    rules = {"proxy": small, f"topic {sender.topic}": {"message.id": "key"}, **pipeline.config()}
    proxy, admin = start(lab, rules)
    assert not admin.degraded()

    sender.produce(proxy.address, *(Record(bytes(100), b"%d" % key) for key in range(1000)))
    assert admin.degraded() == {"batch_too_large", "ids_forgotten"}

    proxy.stop()
    proxy.journal_path.write_bytes(b"?" * proxy.journal_path.stat().st_size)
    proxy.start()
    assert admin.degraded() == {"journal_lost"}

    with Connection(proxy.address, pipeline.output) as producer:
        api.send_produce(producer, pipeline.output, Batch([Record(b"x")]), acks=0)
    wait_for("the bypass", lambda: admin.degraded() == {"journal_lost", "link_bypassed"})


@pytest.mark.long
def test_a_link_without_its_consumer_and_forgotten_records_show(lab, cluster):
    pipeline = Pipeline(cluster, "alone")
    proxy, admin = start(lab, {"proxy": {"memory.limit": "8MiB"}, **pipeline.config()})

    with Connection(proxy.address, pipeline.output) as producer:
        api.check(api.produce(producer, pipeline.output, Batch([Record(b"x")])).error)
    assert admin.degraded() == {"link_broken"}
    assert admin.row(pipeline.group)[3] == "broken"

    lab.producer("librdkafka", proxy.address, Workload(60_000)).finish()
    wait_for("the sweep", lambda: "answered_forgotten" in admin.degraded())
    assert admin.metrics()("records_forgotten_total", state="answered") > 0


@pytest.mark.long
def test_a_topic_of_an_old_format_shows_as_degraded(older_lab):
    lab = older_lab("2.8.2")
    proxy, admin = start(lab)
    topic = lab.cluster.create_topic(configs={"message.format.version": "0.10.2"})

    with Connection(proxy.address, "writer") as writer:
        api.check(api.produce(writer, topic, Batch([Record(b"x")])).error)

    assert admin.degraded() == {"topic_format"}
    assert "degraded" in admin.client("writer")["protection"]


# --- oncegate status ---


def test_the_inventory_says_what_each_client_speaks_and_gets(lab, cluster):
    proxy, admin = start(lab)
    topic = cluster.create_topic()
    leader = api.metadata(proxy.address, topic).leader(topic)
    own_id = Workload(5, settings={"enable.idempotence": "true"})
    producers = [
        lab.producer("librdkafka", proxy.address, Workload(5), client_id="plain"),
        lab.producer("librdkafka", proxy.address, Workload(5, acks=0), client_id="hasty"),
        lab.producer("librdkafka", proxy.address, own_id, client_id="modern"),
    ]
    with Connection(leader, "ancient") as ancient, Connection(leader, "reader") as reader:
        old_api.produce(ancient, 0, topic, messages.encode(0, [Record(b"old")]))
        old_api.fetch(reader, 2, topic, {0: 0})
        assert admin.client("reader")["connections"] == 1
    for producer in producers:
        producer.finish()
    wait_for("the writes without acks", lambda: admin.client("hasty")["records"] == 5)

    assert {name: admin.row(name)[2:9] for name in ("ancient", "reader")} == {
        "ancient": ["0", "-", "0", "all", "unacknowledged", "0", "no: Produce v0, format 0"],
        "reader": ["-", "2", "-", "-", "-", "0", "no: Fetch v2"],
    }
    assert {name: admin.row(name)[4:9] for name in ("plain", "hasty", "modern")} == {
        "plain": ["2", "all", "timestamp", "0", "yes"],
        "hasty": ["2", "0", "broker-retries", "0", "yes"],
        "modern": ["2", "all", "own-producer-id", "0", "yes"],
    }
    with (
        Connection(cluster.metadata(topic).leader(topic)) as direct,
        pytest.raises(ConnectionError),
    ):
        old_api.fetch(direct, 2, topic, {0: 0})
    assert admin.metrics()("clients", kafka4="needs_proxy") == 2
    served = {row["id"]: row["served_on"] for row in admin.status()["brokers"] if row["live"]}
    assert served == {n: str(proxy.broker_address(n)) for n in cluster.metadata().brokers}
    assert admin.metrics()("brokers", state="served") == len(served)


class Raw(str):
    """Goes on the wire as these bytes, though they are not UTF-8."""

    def encode(self, *_):
        return super().encode("latin-1")


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_client_id_stays_text_everywhere(lab, cluster, log_format):
    name = Raw('a"b\\\n2026 error: forged\r\x1b[2J\x9b\xff\xc3%s{}\0z')
    shown = r'a"b\\x0a2026 error: forged\x0d\x1b[2J\x9b\xff\xc3%s{}'
    proxy, admin = start(lab, {"proxy": {"log.format": log_format}}, start=False)
    proxy.start(wait_for="; ready")
    topic = cluster.create_topic()

    with Connection(proxy.address, name) as connection:
        assert api.produce(connection, topic, Batch([Record(b"x")])).error == Error.NONE
        api.send_produce(connection, name, Batch([Record(b"x")]), acks=0)
        proxy.wait_for_log("INVALID_TOPIC")

    lines = proxy.log.splitlines()
    if log_format == "json":
        lines = [json.loads(line)["message"] for line in lines]
    assert any(f'"{shown}" writes as producer ID' in line for line in lines)
    assert not any(line.startswith("2026 error") for line in lines)
    assert admin.client(rf"{shown}\x00z")["records"] == 1
    assert rf"  {shown}\x00z  " in admin.tables()
    exposition = admin.get("/metrics").text
    for text in (proxy.log, admin.tables(), admin.get("/status").text, exposition):
        assert re.fullmatch(r"[ -~\n]*", text)
    assert "forged" not in exposition
    promtool("check", "metrics", stdin=exposition)


def test_status_finds_the_address_in_a_file_whose_secrets_it_lacks(lonely, tmp_path):
    path = tmp_path / "secret.ini"
    secret = "[cluster]\nsasl.password = ${NO_SUCH_VARIABLE}\n"
    path.write_text(f"[proxy]\nadmin.listen = {Admin(lonely).address}\n{secret}")

    assert json.loads(status_command("--config", path, "--json").stdout)["ready"] is False

    path.write_text(secret)
    for arguments, code, cause in [
        (["--config", path], 2, "has no admin.listen"),
        (["--colour"], 2, "usage: oncegate status"),
        (["localhost"], 2, "not HOST:PORT"),
        ([str(unused_address())], 1, "is the proxy running"),
    ]:
        result = status_command(*arguments)
        assert (result.returncode, cause in result.stderr) == (code, True), result.stderr


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"<html>\x1b[2J\n", 1),
        (b"[1]\n", 1),
        (b'{"version": "\\u001b[2J", "brokers": 1, "clients": [1, {"acks": {}}, null]}\n', 0),
    ],
)
def test_status_does_not_trust_what_answers(body, code):
    class Impostor(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    with HTTPServer(address := unused_address(), Impostor) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        result = status_command(str(address))

    assert result.returncode == code, result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    assert ("not with oncegate's status" in result.stderr) == bool(code)


def test_an_admin_port_in_use_exits_with_1(tmp_path):
    with (
        Proxy(tmp_path, unused_address(), watched()) as proxy,
        socket.create_server(Admin(proxy).address),
    ):
        assert "admin.listen: cannot listen on" in proxy.refusal()


# --- conf/ ---


def test_the_alerts_fire_when_they_should():
    promtool("check", "rules", "--lint-fatal", ROOT / "conf/alerts.yml")
    promtool("test", "rules", ROOT / "tests/fixtures/alerts-test.yml")


def test_the_dashboard_and_the_alerts_ask_for_what_exists(tmp_path):
    dashboard = json.loads((ROOT / "conf/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    rules = [{"record": "query", "expr": q.replace("$__rate_interval", "1m")} for q in queries]
    path = tmp_path / "queries.yml"
    path.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", "--lint=none", path)

    text = " ".join([*queries, (ROOT / "conf/alerts.yml").read_text()])
    used = set(re.findall(r"\b(oncegate_\w+?)(?:_bucket)?\b", text))
    assert len(used) > 20
    assert used <= set(re.findall(r"`(oncegate_\w+)`", (ROOT / "docs/reference.md").read_text()))
