"""SIGHUP, the log's settings, and running under a service manager."""

import itertools
import json
import re
import shutil
import signal
import socket
import ssl

import pytest
from confluent_kafka import admin as kafka_admin

from rig import api
from rig.admin import Admin, promtool, reload, watched
from rig.api import Error, KafkaError
from rig.guest import Guest, password_of, proxy_header
from rig.managed import ManagedProxy
from rig.net import Address, unused_address
from rig.pki import SECRET
from rig.process import run
from rig.producer import Workload
from rig.proxy import LISTENER, Proxy, render_ini
from rig.records import Record
from rig.relay import Fault
from rig.sender import Sender
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer

STEP = 200
# With several requests in flight, Java and kafka-python put those that they retry in reverse order.
SETTINGS = {"java": {"max.in.flight.requests.per.connection": "1"}}
RELOADED = "the settings are reloaded"
NEW_PASSWORD = f"{SECRET}-renewed"


def certificate_shown(address, pki):
    context = pki.client_context()
    context.check_hostname = False
    with Guest(address).secure(context) as guest:
        return guest.socket.getpeercert()["subject"][0][0][1]


def expiry_of(*paths):
    ends = (run(["openssl", "x509", "-noout", "-enddate", "-in", path]) for path in paths)
    return min(ssl.cert_time_to_seconds(end.strip().removeprefix("notAfter=")) for end in ends)


def managed(lab, config=None):
    proxy = ManagedProxy(lab.folder / "managed", lab.cluster.relayed, config)
    lab.proxies.append(proxy)
    return proxy


# --- Under load ---


@pytest.mark.parametrize(
    ("clients", "restarts"),
    [
        (["kafka-python"], 3),
        pytest.param(["java", "librdkafka", "kafka-python"], 10, marks=pytest.mark.long),
    ],
    ids=["brief", "full"],
)
def test_reloads_and_restarts_lose_and_repeat_nothing(secured, pki, measured, clients, restarts):
    certificate = shutil.copy(pki["server.pem"], secured.folder / "gate.pem")
    listener = {"security.protocol": "SSL", "ssl.certificate.location": certificate}
    settings = {"log.level": "debug", "log.rate": 100_000, "journal.size": "8MiB"}
    config = {"proxy": settings, "cluster": secured.login()}
    with managed(secured, watched(config | {LISTENER: listener})) as proxy:
        admin = Admin(proxy)
        held = [proxy.address, proxy.broker_address(1)]
        proxy.hold(*held, admin.address)
        proxy.start()
        producers = [
            secured.producer(
                client,
                proxy.address,
                Workload(
                    (12 + restarts) * STEP,
                    rate=1000,
                    settings=secured.tls() | SETTINGS.get(client, {}),
                ),
                held=True,
            )
            for client in clients
        ]
        steps = itertools.count()

        def keep_busy():
            """Returns while each producer is in the middle of a further step."""
            done = next(steps) * STEP
            for producer in producers:
                producer.release(STEP)
            for producer in producers:
                producer.wait_for_reports(done + STEP // 4)

        keep_busy()
        with secured.tls_guest(proxy.address) as bystander:
            topic = secured.cluster.create_topic()
            assert bystander.write(topic).error == Error.NONE
            opened = len(re.findall(r"connection \d+ from .* is open", proxy.log))
            for round_number in range(10):
                keep_busy()
                if round_number == 3:
                    shutil.copy(pki["client.pem"], certificate)
                proxy.config[f"topic other-{round_number // 2}"] = {"retry.match": "content"}
                said = reload(proxy, "[proxy]\nlog.level = loud" if round_number == 6 else None)
                assert (said == RELOADED) == (round_number != 6), said
                proxy.told("RELOADING=1")
            keep_busy()
            assert len(re.findall(r"connection \d+ from .* is open", proxy.log)) == opened
            assert bystander.write(topic).error == Error.NONE
        assert certificate_shown(proxy.address, pki) == "client"
        assert admin.metrics().nonzero("reloads_total", "result") == {"applied": 9, "refused": 1}

        for _ in range(restarts):
            keep_busy()
            proxy.stop()
            waiting = [Guest(address) for address in held]
            proxy.start()
            for guest in waiting:
                with guest.secure(pki.client_context()):
                    assert guest.call(Api.API_VERSIONS, 0, Writer()).int16() == Error.NONE
        for producer in producers:
            verdict = secured.verdict(producer)
            measured(producer.client.name, verdict)
            assert (verdict.lost, verdict.duplicated, verdict.failed) == (0, 0, 0)
            assert verdict.is_exactly_once or producer.client.name == "kafka-python"


# --- What a reload changes ---


def test_rules_change_for_open_connections_and_open_writes_survive(lab, cluster):
    sender = Sender(cluster)
    section = f"topic {sender.topic}"
    rules = {section: {"message.id": "key", "message.id.stamp": "id"}}
    proxy = lab.proxy(watched({"proxy": {"message.id.capacity": 1000}, **rules}))

    def write(*records):
        sender.send(connection, *records)
        api.check(api.receive_produced(connection).error)

    with sender.connect(proxy.address) as connection:
        write(Record(b"first", b"1"))
        with cluster.relay.stall_requests(sender.topic, Api.PRODUCE):
            sender.send(connection, Record(b"in flight", b"2"))
            sender.send(connection, Record(b"waits for its original", b"2"))
            cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
            for stamp in ("a", "b", None):
                proxy.config[section]["message.id.stamp"] = stamp
                assert reload(proxy) == RELOADED
        assert [api.receive_produced(connection).error for _ in range(2)] == [Error.NONE] * 2
        assert sender.stored == 2

        proxy.config[section] = {"message.id": "header:order"}
        assert reload(proxy) == RELOADED
        write(Record(b"an ID from elsewhere is another ID", headers=((b"order", b"1"),)))
        assert sender.stored == 3

        del proxy.config[section]
        proxy.config[LISTENER]["retry.match"] = "content"
        for dedup, stored in (("observe", 5), ("on", 6)):
            proxy.config[LISTENER]["dedup"] = dedup
            assert reload(proxy) == RELOADED
            for _ in range(2):
                write(Record(dedup.encode()))
            assert sender.stored == stored
    assert Admin(proxy).client(sender.topic)["protection"] == ["content"]


def test_allow_and_max_connections_change_for_new_connections(lab, cluster):
    behind = {"proxy.protocol": "v2", "proxy.protocol.from": "127.0.0.1", "allow": "192.0.2.1"}
    proxy = lab.proxy(watched({LISTENER: behind}))
    admin, topic = Admin(proxy), cluster.create_topic()

    def enter(source):
        with Guest(proxy.address).announce(proxy_header(source)) as guest:
            return guest.write(topic).error

    with Guest(proxy.address) as slow:
        wait_for("the connection", lambda: admin.status()["connections"] == 1)
        proxy.config[LISTENER]["allow"] = "192.0.2.2"
        assert reload(proxy) == reload(proxy) == RELOADED
        assert slow.announce(proxy_header("192.0.2.1")).write(topic).error == Error.NONE
        assert enter("192.0.2.2") == Error.NONE
        with pytest.raises(ConnectionError):
            enter("192.0.2.1")

        proxy.config["proxy"]["max.connections"] = 1
        assert reload(proxy) == RELOADED
        with pytest.raises(ConnectionError):
            enter("192.0.2.2")
    refused = admin.metrics().nonzero("connections_refused_total", "reason")
    assert refused == {"opening": 1, "limit": 1}


def test_users_and_certificates_change_together_or_not_at_all(secured, pki):
    proxy = secured.gate(secured.sasl_listener(), watched())
    admin, topic = Admin(proxy), secured.cluster.create_topic()
    earlier = secured.tls_guest(proxy.address).log_in("app")
    expiry = admin.metrics()("certificate_expiry_timestamp_seconds", peer="clients")
    assert expiry == expiry_of(pki["server.crt"], pki["middle-ca.crt"])

    secured.add_user("app", NEW_PASSWORD)
    proxy.config[LISTENER]["ssl.key.location"] = pki["client.key"]
    assert "does not match the certificate" in reload(proxy)
    assert "does not match the certificate" in admin.tables()
    assert admin.metrics()("last_reload_successful") == 0
    secured.tls_guest(proxy.address).log_in("app")

    proxy.config[LISTENER]["ssl.certificate.location"] = pki["client.crt"]
    assert reload(proxy) == RELOADED
    with pytest.raises(KafkaError, match="error 58"):
        secured.tls_guest(proxy.address).log_in("app")
    later = secured.tls_guest(proxy.address).log_in("app", NEW_PASSWORD, "SCRAM-SHA-256")
    assert [guest.write(topic).error for guest in (earlier, later)] == [Error.NONE] * 2
    assert certificate_shown(proxy.address, pki) == "client"

    proxy.config[LISTENER] |= {**secured.tls_listener("expired"), "ssl.key.location": None}
    proxy.config[LISTENER]["security.protocol"] = "SASL_SSL"
    assert reload(proxy) == RELOADED
    metrics = admin.metrics()
    assert metrics("certificate_expiry_timestamp_seconds") == expiry_of(pki["expired.crt"])
    assert metrics("last_reload_successful") == metrics("connections_refused_total") == 1
    promtool("check", "metrics", stdin=admin.get("/metrics").text)


@pytest.fixture
def change_password(secured):
    """Sets alice's password on the broker, for the length of the test."""
    client = kafka_admin.AdminClient({"bootstrap.servers": str(secured.cluster.direct)})
    hashing = kafka_admin.ScramCredentialInfo(kafka_admin.ScramMechanism.SCRAM_SHA_512, 4096)

    def change(password):
        alice = kafka_admin.UserScramCredentialUpsertion("alice", hashing, password.encode())
        client.alter_user_scram_credentials([alice])["alice"].result()

        def log_in():
            guest = secured.tls_guest(secured.cluster.brokers[1].relayed)
            return guest.log_in("alice", password, "SCRAM-SHA-512")

        wait_for("the broker to take it", log_in, tolerate=(KafkaError,))

    yield change
    change(password_of("alice"))


def test_the_password_and_the_ca_for_the_cluster_change(secured, pki, change_password):
    path = secured.folder / "password"
    path.write_text(password_of("alice"))
    login = {"sasl.username": "alice", "sasl.password": None, "sasl.password.file": path}
    proxy = secured.gate(config={"cluster": login})
    sender = Sender(secured.cluster)
    assert sender.produce(proxy.address, Record(b"before")).error == Error.NONE

    change_password(NEW_PASSWORD)
    secured.cluster.relay.cut()
    with sender.connect(proxy.address) as connection:
        sender.send(connection, Record(b"between"))
        proxy.wait_for_log('refuses the name or password of user "alice"')
        path.write_text(NEW_PASSWORD)
        proxy.config["cluster"]["ssl.ca.location"] = pki["foreign-ca.crt"]
        assert reload(proxy) == RELOADED
        proxy.wait_for_log(f'{sender.topic}" as alice: retrying a write: .*certificate')
        proxy.config["cluster"]["ssl.ca.location"] = pki.ca
        assert reload(proxy) == RELOADED
        assert api.receive_produced(connection).error == Error.NONE
    assert secured.log(sender.topic).values == [b"before", b"between"]


def test_an_older_login_does_not_put_a_passed_users_old_password_back(secured, change_password):
    proxy = secured.gate(secured.passthrough_listener(), {"proxy": {"answer.timeout": "5s"}})
    topic = secured.cluster.create_topic()
    older = secured.tls_guest(proxy.address, "older").log_in("alice")

    change_password(NEW_PASSWORD)
    newer = secured.tls_guest(proxy.address, "newer").log_in("alice", NEW_PASSWORD)

    assert [guest.write(topic).error for guest in (newer, older)] == [Error.NONE] * 2
    assert "refuses the name or password" not in proxy.log


# --- What it refuses. None of this needs Kafka. ---


@pytest.fixture
def lonely(tmp_path):
    config = {"proxy": {"journal": "false"}, "group a": {"commit": "delay"}}
    with Proxy(tmp_path, unused_address(), config) as proxy:
        proxy.config["listener second"] = {"listen": unused_address()}
        proxy.start(wait_for="cannot reach Kafka")
        yield proxy


def test_a_refusal_names_all_that_needs_a_restart(lonely):
    def attempt(changes):
        sections = lonely.config | {
            name: keys and lonely.config.get(name, {}) | keys for name, keys in changes.items()
        }
        said = reload(lonely, render_ini({n: keys for n, keys in sections.items() if keys}))
        return said.partition("a restart is needed for ")[2] or said

    assert attempt({"proxy": {"request.timeout": "10000ms", "threads": "auto"}}) == RELOADED
    assert (
        attempt({"proxy": {"memory.limit": "1GiB", "threads": 99}, "group a": None})
        == "threads in [proxy], memory.limit in [proxy]"
    )
    assert attempt({"topic t": {"message.id": "key"}}) == "the first message.id, in [topic t]"
    assert reload(lonely, render_ini(dict(reversed(lonely.config.items())))) == RELOADED
    elsewhere = [{"cluster.bootstrap.servers": unused_address()} for _ in range(2)]
    assert attempt({"listener second": elsewhere[0]}) == RELOADED
    assert attempt({"listener second": elsewhere[1]}).endswith("has had other cluster settings")
    lonely.config_path.unlink()
    lonely.send_signal(signal.SIGHUP)
    lonely.wait_for_log("nothing has changed: .*oncegate.ini: No such file")
    assert "{" not in lonely.log


def test_another_certificate_file_is_another_principal(tmp_path, pki):
    cluster = {"security.protocol": "SSL", "ssl.certificate.location": pki["client.pem"]}
    with Proxy(tmp_path, unused_address(), {"cluster": cluster}) as proxy:
        proxy.start(wait_for="cannot reach Kafka")
        proxy.config["cluster"]["ssl.certificate.location"] = pki["server.pem"]

        assert reload(proxy).endswith("another identity in the cluster for [listener main]")


# --- The log ---


def test_the_logs_level_format_and_rate_change(lab):
    proxy = lab.proxy(watched())

    def knock(times):
        for _ in range(times):
            with Connection(proxy.address) as connection:
                connection.call(Api.API_VERSIONS, 0, Writer())

    knock(1)
    assert "debug" not in proxy.log
    proxy.config["proxy"] |= {"log.level": "debug", "log.format": "json", "log.rate": 2}
    assert reload(proxy) == RELOADED
    knock(30)
    suppressed = Admin(proxy).metrics()("log_lines_suppressed_total")
    wait_for("a count", lambda: knock(1) or 'is open","suppressed' in proxy.log)

    lines = [json.loads(line) for line in proxy.log[proxy.log.index("{") :].splitlines()]
    opened = [line for line in lines if line["message"].endswith("is open")]
    assert len(opened) < 30
    assert suppressed > 0
    assert {line["level"] for line in opened} == {"debug"}
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", opened[0]["time"])
    assert any(line.get("suppressed") for line in opened)


# --- The service manager ---


def test_it_is_told_of_each_state_even_while_kafka_is_down(tmp_path):
    with ManagedProxy(tmp_path, unused_address(), {"proxy": {"journal": "false"}}) as proxy:
        proxy.environment = ["WATCHDOG_USEC=200000"]
        proxy.start(wait_for="listening on")
        assert "STATUS=waiting for Kafka" in proxy.told("READY=1")
        assert proxy.told("WATCHDOG=1") == proxy.told("WATCHDOG=1") == ["WATCHDOG=1"]

        proxy.send_signal(signal.SIGHUP)
        proxy.told("RELOADING=1")
        assert proxy.told("READY=1")[0].startswith("MONOTONIC_USEC=")
        proxy.send_signal(signal.SIGTERM)
        proxy.told("STOPPING=1")
        assert proxy.wait() == 0


def test_its_sockets_keep_what_is_sent_while_no_proxy_runs(lab, cluster):
    sender = Sender(cluster)
    with managed(lab) as proxy:
        absent_broker = proxy.broker_address(13)
        stray = Address("127.0.0.2", proxy.address.port)
        proxy.hold(proxy.address, proxy.broker_address(1), absent_broker, stray)
        for address in (proxy.address, proxy.broker_address(1), absent_broker):
            with sender.connect(address) as connection:
                sender.send(connection, Record(str(address).encode()), acks=0)
        with pytest.raises(ConnectionRefusedError):
            sender.connect(proxy.broker_address(2))

        proxy.start()

        sender.wait_until_stored(3)
        assert sender.produce(proxy.broker_address(2), Record(b"bound anew")).offset == 3
        assert f"socket {stray} is not served: it is no port of any listener" in proxy.log
        proxy.told(f"STATUS=serving {proxy.wait_for_log(r'(cluster .*) is reached')[1]}")


def test_a_socket_that_is_not_for_listening_is_refused(tmp_path):
    with ManagedProxy(tmp_path, unused_address()) as proxy:
        proxy.sockets.append(socket.socket(type=socket.SOCK_DGRAM))

        assert "descriptor 3 from the service manager is no listening TCP" in proxy.refusal()


def test_settings_that_cannot_work_are_named_at_the_start_and_at_each_reload(lab, cluster):
    def warnings():
        lines = map(json.loads, proxy.log.splitlines())
        return [line["message"] for line in lines if "oncegate.ini:" in line["message"]]

    topics = {"topic a*": {}, "topic ab": {}}
    proxy = lab.proxy({"proxy": {"log.format": "json"}, **topics}, start=False)
    proxy.config["proxy"]["admin.listen"] = proxy.broker_address(9)
    proxy.start(wait_for="; ready")
    port, hidden = warnings()
    assert re.search(r"ini:\d+: port \d+ is needed twice: for broker 9 .* admin.listen", port)
    assert re.search(r"ini:\d+: \[topic ab] has no effect, since \[topic a\*] on line", hidden)

    del proxy.config["topic ab"]
    proxy.config["topic ac"] = {}
    assert reload(proxy) == RELOADED

    assert warnings()[2:] == [port, hidden.replace("topic ab", "topic ac")]
    assert Sender(cluster).produce(proxy.address, Record(b"served")).error == Error.NONE
