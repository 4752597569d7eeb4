"""The proxy's own logins, and that it is no way round the cluster's ACLs."""

import re
import resource
import ssl

import pytest

from rig import api
from rig.api import Error, KafkaError
from rig.guest import MECHANISMS, password_of
from rig.pipeline import Pipeline
from rig.pki import KEY_PASSWORD, SECRET
from rig.producer import Workload
from rig.records import Batch, Record, fine_timestamp
from rig.relay import Fault, Tls
from rig.secured import listener_sections, overrides
from rig.wait import wait_for
from rig.wire import Api

WRONG = f"{SECRET}-but-wrong"


def assert_unreachable(result, cause):
    assert result.returncode == 1, result.stdout + result.stderr
    assert re.search(cause, result.stderr), result.stderr


def on_disk(proxy):
    return "".join(path.read_text("latin-1") for path in proxy.state_dir.iterdir())


# --- Logins ---


def test_each_way_to_log_in_writes(secured, tmp_path, monkeypatch):
    cluster, pki = secured.cluster, secured.pki
    (tmp_path / "password").write_text(f"\ufeff{password_of('alice')}\r\n")
    monkeypatch.setenv("SSL_CERT_FILE", str(pki.ca))
    by_file = {"sasl.password": None, "sasl.password.file": tmp_path / "password"}
    by_certificate = secured.tls("client") | {
        "bootstrap.servers": cluster.mutual,
        "ssl.key.location": pki["client-encrypted.key"],
        "ssl.key.password": KEY_PASSWORD,
    }
    listeners = listener_sections(
        **{mechanism: overrides(secured.login("alice", mechanism)) for mechanism in MECHANISMS},
        file=overrides(secured.login("alice") | by_file),
        certificate=overrides(by_certificate),
    )
    system_ca = {"cluster": {"ssl.ca.location": None}}
    proxy = secured.gate(config=listeners | system_ca, brokers=cluster.sasl)
    topic = cluster.create_topic()

    addresses = [proxy.address, *(keys["listen"] for keys in listeners.values())]
    offsets = [secured.guest(address).write(topic).offset for address in addresses]

    assert offsets == list(range(len(addresses)))


def test_check_connect_prints_the_cluster_for_each_login(secured):
    cluster = secured.cluster
    apps, bob = {"listen": "127.0.0.1:9092"}, overrides(secured.login("bob"))

    result = secured.check(secured.login(), "--connect", apps=apps, bob=bob)

    assert result.returncode == 0, result.stderr
    assert re.findall(r"; cluster \S+ is reached as (\w+)", result.stdout) == ["gate", "bob"]
    assert f"broker 1 at {cluster.relayed}\n" in result.stdout
    assert "is served on 127.0.0.1:9094 by listener apps\n" in result.stdout


def test_a_failed_login_names_cause_and_cure(secured):
    cluster, login = secured.cluster, secured.login()
    plaintext = {"security.protocol": "SASL_PLAINTEXT", "ssl.ca.location": None}
    refused = 'refuses the name or password of user "gate" for .*; check sasl.username'
    cases = [
        *((secured.login("gate", m) | {"sasl.password": WRONG}, refused) for m in MECHANISMS),
        (login | {"ssl.ca.location": None}, "issuer certificate.*add that to ssl.ca.location"),
        (login | {"ssl.ca.location": secured.pki["foreign-ca.crt"]}, "add that to ssl.ca.location"),
        (
            login | {"bootstrap.servers": f"127.0.0.1:{cluster.sasl.port}"},
            r"IP address mismatch\): it must name the address that the broker advertises",
        ),
        (login | {"bootstrap.servers": cluster.direct}, "not speak TLS on that port"),
        (login | plaintext, "speaks TLS.*check security.protocol"),
        (login | plaintext | {"bootstrap.servers": cluster.direct}, "it takes no SASL on that"),
        (secured.tls(), "if it wants SASL, set security.protocol"),
        *(
            (secured.tls(name) | {"bootstrap.servers": cluster.mutual}, "ssl.certificate.location")
            for name in (None, "foreign", "expired")
        ),
    ]

    for keys, cause in cases:
        result = secured.check({"bootstrap.servers": cluster.sasl} | keys, "--connect")
        assert_unreachable(result, cause)


@pytest.mark.parametrize(
    ("certificate", "host", "cause"),
    [
        ("server", "localhost", r"hostname mismatch\): it must name the host"),
        ("localhost", "127.0.0.1", "IP address mismatch"),
        ("expired", "127.0.0.1", r"certificate has expired\): the broker needs a new one"),
    ],
)
def test_a_broker_with_the_wrong_certificate_is_told_nothing(secured, certificate, host, cause):
    context, asked_for = secured.pki.server_context(certificate), []
    context.sni_callback = lambda _socket, name, _context: asked_for.append(name)
    relay, port = secured.front_for_broker(Tls(context))
    keys = secured.tls() | {"bootstrap.servers": f"{host}:{port}"}

    assert_unreachable(secured.check(keys, "--connect"), cause)
    assert relay.connections() == 0
    assert asked_for == ["localhost" if host == "localhost" else None]

    unchecked = secured.check(keys | {"ssl.endpoint.identification.algorithm": "none"}, "--connect")
    assert unchecked.returncode == (certificate == "expired")
    assert relay.connections() == (certificate != "expired")


def test_a_listener_with_a_wrong_password_holds_up_no_other(secured):
    listeners = listener_sections(wrong={"cluster.sasl.password": WRONG})
    proxy = secured.gate(config=listeners, start=False)
    topic = secured.cluster.create_topic()
    proxy.start(wait_for="cannot reach Kafka as gate.*refuses the name or password")

    waiting = secured.guest(listeners["listener wrong"]["listen"], topic)
    api.send_produce(waiting, topic, Batch([Record(b"wrong")]))

    assert secured.guest(proxy.address).write(topic, Record(b"right")).error == Error.NONE
    proxy.stop()
    assert secured.log(topic).values == [b"right"]
    assert secured.cluster.relay.connections(topic) == 0


# --- Principals ---


@pytest.fixture(params=["listeners", "passthrough"])
def connect_as(request, secured):
    """All users come from one address, with one client.id, to one thread."""
    one_thread = {"proxy": {"threads": 1}, "topic *": {"retry.match": "content"}}
    if request.param == "passthrough":
        proxy = secured.gate(secured.passthrough_listener(), one_thread)
        return lambda user: secured.tls_guest(proxy.broker_address(1)).log_in(user)
    users = {user: overrides(secured.login(user)) for user in ("alice", "bob", "nobody")}
    listeners = listener_sections(**users)
    secured.gate(config=listeners | one_thread)
    return lambda user: secured.guest(listeners[f"listener {user}"]["listen"])


def test_a_user_without_write_is_refused_the_record_that_another_has_written(secured, connect_as):
    topic, bobs = secured.cluster.create_topic(), secured.cluster.create_topic("bob")
    record = Record(b"same")

    assert connect_as("alice").write(topic, record).offset == 0
    for user in ("bob", "nobody"):
        assert connect_as(user).write(topic, record).error == Error.TOPIC_AUTHORIZATION_FAILED
        secured.proxies[0].wait_for_log(f"as \\S*{user}: .* needs the ACL Write on that topic")

    assert connect_as("alice").write(topic, record).offset == 0, "for her it is a retry"
    assert connect_as("bob").write(bobs, record).error == Error.NONE
    assert secured.log(topic).values == [b"same"]
    assert api.fetch(connect_as("bob"), topic, 0, 0)[0].records == [record]
    with pytest.raises(KafkaError, match="error 29"):
        api.fetch(connect_as("nobody"), topic, 0, 0)


def test_a_transaction_without_its_acl_names_the_cure(secured):
    pipeline = Pipeline(secured.cluster, "no-acl")
    proxy = secured.gate(config={**pipeline.config(), "cluster": secured.login("alice")})
    member = secured.member(proxy.address, pipeline)
    pipeline.feed(1)

    member.join()

    proxy.wait_for_log("needs the ACL Write on the transactional ID oncegate-")
    assert member.fetch() == []


def allow_transactional_ids(cluster, user, prefix):
    cluster.tool(
        "org.apache.kafka.tools.AclCommand",
        f"--bootstrap-server={cluster.direct}",
        "--add",
        f"--allow-principal=User:{user}",
        "--operation=Write",
        f"--transactional-id={prefix}",
        "--resource-pattern-type=prefixed",
    )


def test_a_link_keeps_its_former_id_if_the_acls_allow_no_other(secured):
    pipeline = Pipeline(secured.cluster, "former-acl")
    allow_transactional_ids(secured.cluster, "alice", "former-0123456789abcdef-")
    config = pipeline.config(transactional_id_prefix="former-")
    proxy = secured.gate(config={**config, "cluster": secured.login("alice")})
    proxy.stop()
    (proxy.state_dir / "instance").write_text("oncegate instance, format 1: 0123456789abcdef\n")
    proxy.start()
    member = secured.member(proxy.address, pipeline)
    pipeline.feed(1)

    member.join()
    records = member.copy()

    assert member.commit() == api.Error.NONE
    assert pipeline.settled_outputs().committed == records
    assert "the link keeps its former transactional ID" in proxy.log


def test_passthrough_tries_every_password_on_the_cluster(secured):
    proxy = secured.gate(secured.passthrough_listener())
    topic = secured.cluster.create_topic()
    workload = Workload(10, settings=secured.login("alice", "PLAIN"))
    producer = secured.producer("librdkafka", proxy.address, workload, topic=topic, held=True)
    producer.release(5)
    producer.wait_for_reports()

    for user, password in [("alice", WRONG), ("alice", password_of("nobody")), ("app", None)]:
        guest = secured.tls_guest(proxy.address, f"refused-{topic}")
        with pytest.raises(KafkaError, match="error 58"):
            guest.log_in(user, password)
        with pytest.raises((ConnectionError, ssl.SSLError)):
            guest.write(topic)

    proxy.wait_for_log('"alice" is refused: the cluster says that the name or password is wrong')
    assert secured.verdict(producer).stored == 10
    assert secured.cluster.relay.connections(topic) > 0
    assert secured.cluster.relay.connections(f"refused-{topic}") == 0
    scram = secured.tls_guest(proxy.address).handshake("SCRAM-SHA-512")
    assert scram == (Error.UNSUPPORTED_SASL_MECHANISM, ["PLAIN"])


def test_a_passed_users_batch_waits_in_the_journal_for_its_next_login(secured):
    relay = secured.cluster.relay
    proxy = secured.gate(secured.passthrough_listener() | overrides(secured.login("gate")))
    topic, bobs = secured.cluster.create_topic(), secured.cluster.create_topic("bob")
    record = Record(b"in flight", timestamp=fine_timestamp())

    def log_in(user, client_id=topic):
        return secured.tls_guest(proxy.address, client_id).log_in(user)

    with relay.stall_requests(topic, Api.PRODUCE):
        api.send_produce(log_in("alice"), topic, Batch([record]))
        relay.wait_for_fault(Fault.STALL_REQUESTS, topic)
        proxy.kill()
        relay.cut(topic)
    assert "in flight" in on_disk(proxy)
    assert not secured.pki.leaks(on_disk(proxy))

    for _ in range(2):
        proxy.restart()
        assert proxy.recovered().batches == 1
        with pytest.raises(KafkaError):
            secured.tls_guest(proxy.address).log_in("alice", WRONG)
        with log_in("bob", "other") as bob:
            assert bob.write(bobs).error == Error.NONE
    assert relay.requests(Api.PRODUCE, topic) == 1
    assert secured.log(topic).values == []

    assert api.end_offset(log_in("alice", "other"), bobs, 0, replica=-1) == 2
    wait_for("the resent batch", lambda: secured.log(topic).values)
    assert log_in("alice").write(topic, record).offset == 0
    assert secured.log(topic).values == [b"in flight"]
    assert relay.requests(Api.PRODUCE, topic) == 2


# --- Secrets. SecuredLab also searches the log of every proxy, and all that --check prints. ---


def test_no_secret_is_kept_or_dumped(secured):
    key = {
        "ssl.key.location": secured.pki["server-encrypted.key"],
        "ssl.key.password": KEY_PASSWORD,
    }
    listener = secured.sasl_listener() | key | overrides(secured.login("alice"))
    proxy = secured.gate(listener)
    topic = secured.cluster.create_topic()

    assert secured.tls_guest(proxy.address).log_in("app").write(topic).error == Error.NONE
    for mechanism in MECHANISMS:
        for token in (SECRET, f"{SECRET}\0app\0{SECRET}", f"\0app {SECRET}", f"n,,p={SECRET}"):
            guest = secured.tls_guest(proxy.address)
            guest.handshake(mechanism)
            with pytest.raises(KafkaError):
                guest.exchange(token)

    assert "sasl.username = alice" in secured.check(secured.login(), main=listener).stdout
    assert resource.prlimit(proxy.pid, resource.RLIMIT_CORE) == (0, 0)
    assert not secured.pki.leaks(on_disk(proxy) + proxy.log)
    assert secured.pki.leaks(proxy.config_path.read_text()), "the search does find one"
