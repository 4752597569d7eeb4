"""Clients that keep their own Kafka user on a shared listener, and what a listener holds back."""

import re
import time

import pytest
from confluent_kafka import KafkaException, admin

from rig import api
from rig.admin import Admin, reload, watched
from rig.api import KafkaError
from rig.fleet import Fleet
from rig.guest import HUNG_UP, password_of
from rig.pki import KEY_PASSWORD, SECRET
from rig.process import run
from rig.producer import Workload
from rig.proxy import LISTENER
from rig.secured import listener_sections, overrides
from rig.wait import wait_for
from rig.wire import Connection

WRONG = f"{SECRET}-but-wrong"


def user(kafka_user):
    return overrides({"sasl.username": kafka_user, "sasl.password": password_of(kafka_user)})


def rights_of(guest, topic, bobs):
    """Whether it may write any topic, write bob's, and read."""
    try:
        may_read = api.fetch(guest, topic, 0, 0, wait_ms=0) is not None
    except KafkaError:
        may_read = False
    return not guest.write(topic).error, not guest.write(bobs).error, may_read


ALL, BOBS, WRITES, NOTHING = (
    (True, True, True),
    (False, True, True),
    (True, True, False),
    (False,) * 3,
)


@pytest.fixture
def topics(secured):
    return secured.cluster.create_topic(), secured.cluster.create_topic("bob")


@pytest.fixture
def settings(secured):
    """One listener with SCRAM and certificates, whose own Kafka user has no ACLs."""
    for name in ("orders", "billing"):
        secured.add_user(name)
    return watched(
        {
            "cluster": secured.login("nobody"),
            LISTENER: secured.sasl_listener()
            | secured.mutual_listener()
            | {"security.protocol": "SASL_SSL", "ssl.client.auth": "requested"},
            "user orders": user("alice"),
            "user billing": user("bob"),
            "user CN=client": user("writer"),
        }
    )


def log_in(secured, address, name, mechanism="SCRAM-SHA-512"):
    return secured.tls_guest(address).log_in(name, mechanism=mechanism)


def test_two_users_and_a_certificate_on_one_listener_have_their_own_acls(secured, settings, topics):
    proxy = secured.gate(config=settings)

    assert rights_of(log_in(secured, proxy.address, "orders"), *topics) == ALL
    assert rights_of(log_in(secured, proxy.address, "billing", "SCRAM-SHA-256"), *topics) == BOBS
    assert rights_of(log_in(secured, proxy.address, "billing", "PLAIN"), *topics) == BOBS
    for name, rights in [(None, WRITES), ("app", WRITES), ("billing", BOBS)]:
        certified = secured.tls_guest(proxy.address, certificate="client")
        assert rights_of(certified.log_in(name) if name else certified, *topics) == rights
    for certificate in (None, "named", "revoked"):
        with pytest.raises(HUNG_UP):
            secured.tls_guest(proxy.address, certificate=certificate).write(topics[0])
    assert rights_of(log_in(secured, proxy.address, "app"), *topics) == NOTHING

    proxy.wait_for_log(r"gets its listener's login, since there is no \[user app]")
    assert Admin(proxy).row("billing")[1].startswith("bob+")
    workload = Workload(200, settings=secured.login("orders"))
    assert secured.verdict(secured.producer("java", proxy.address, workload)).stored == 200


def test_a_certificate_alone_is_known_by_its_whole_subject(secured, topics):
    config = {"cluster": secured.login("nobody"), "user cn=named, O=Ex Ample\\, Inc.": user("bob")}
    proxy = secured.gate(secured.mutual_listener(), config)

    assert rights_of(secured.tls_guest(proxy.address, certificate="named"), *topics) == BOBS
    assert rights_of(secured.tls_guest(proxy.address, certificate="client"), *topics) == NOTHING

    proxy.config[LISTENER]["user.required"] = "true"
    reload(proxy)
    with pytest.raises(HUNG_UP):
        secured.tls_guest(proxy.address, certificate="client").write(topics[0])
    proxy.wait_for_log(r"there is no \[user CN=client], and its listener has user.required")


def test_a_reload_adds_users_and_puts_removed_ones_out(secured, settings, topics):
    proxy = secured.gate(config=settings)
    for name in ("new", "dropped"):
        secured.add_user(name)
    reload(proxy)
    names = ("orders", "billing", "new", "dropped")
    guests = {name: log_in(secured, proxy.address, name) for name in names}
    assert rights_of(guests["billing"], *topics) == BOBS

    del proxy.config["user billing"]
    proxy.config["user new"] = user("writer")
    proxy.config[LISTENER]["user.required"] = "true"
    proxy.config["user dropped"] = user("alice")
    secured.users_file.write_text(re.sub("(?m)^dropped .*", "", secured.users_file.read_text()))
    reload(proxy)

    assert all(not guests[name].socket.recv(1) for name in names[1:])
    assert rights_of(guests["orders"], *topics) == ALL
    assert rights_of(log_in(secured, proxy.address, "new"), *topics) == WRITES
    for name in ("billing", "dropped"):
        with pytest.raises(KafkaError, match="error 58"):
            log_in(secured, proxy.address, name)


def test_a_user_with_a_wrong_kafka_password_holds_up_no_other(secured, settings, topics):
    settings["user billing"]["cluster.sasl.password"] = WRONG
    proxy = secured.gate(config=settings)

    wait_for("the alarm", lambda: "user_unserved" in Admin(proxy).degraded())
    assert Admin(proxy).get("/readyz").status == 200
    assert rights_of(log_in(secured, proxy.address, "orders"), *topics) == ALL

    waiting = log_in(secured, proxy.address, "billing")
    proxy.config["user billing"] = user("bob")
    reload(proxy)
    assert rights_of(waiting, *topics) == BOBS
    assert "user_unserved" not in Admin(proxy).degraded()


def test_users_keep_their_acls_at_their_homes_in_a_fleet(secured, settings, topics):
    config = {name: keys for name, keys in settings.items() if name != "proxy"}
    config[LISTENER] |= overrides(secured.login("gate"))

    with Fleet(secured, config, size=2) as fleet:
        for entry in fleet.running:
            with fleet.balancer.only(entry.listen.host):
                guest = log_in(secured, fleet.address, "billing")
                certified = secured.tls_guest(fleet.address, certificate="client")
            assert rights_of(guest, *topics) == BOBS
            assert rights_of(certified, *topics) == WRITES
        assert fleet.total("fleet_relayed_connections_total") == 2


# --- What a listener holds back ---


def test_deny_apis_keeps_apps_from_changing_the_cluster(secured):
    """The proxy is a super user here, as the listener without the key shows."""
    cluster = secured.cluster
    listeners = listener_sections(apps={"deny.apis": "admin, ListGroups"})
    proxy = secured.proxy(listeners, brokers=cluster.direct)
    apps, topic = listeners["listener apps"]["listen"], cluster.create_topic()
    client = admin.AdminClient({"bootstrap.servers": str(apps)})
    acl = admin.AclBinding("TOPIC", topic, "LITERAL", "User:x", "*", "ALL", "ALLOW")

    for outcome in (*client.delete_topics([topic]).values(), *client.create_acls([acl]).values()):
        with pytest.raises(KafkaException, match="UNSUPPORTED_FEATURE"):
            outcome.result()
    with Connection(apps) as connection, pytest.raises(HUNG_UP):
        api.delete_topic(connection, topic)
    proxy.wait_for_log("it sent DeleteTopics, which is in its listener's deny.apis")
    assert secured.guest(apps).write(topic).offset == 0

    with Connection(proxy.address) as connection:
        api.delete_topic(connection, topic)
    wait_for("the topic to go", lambda: not cluster.metadata(topic).topics[topic])


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_wrong_passwords_from_one_address_are_slowed_down(secured, mechanism):
    proxy = secured.gate(secured.sasl_listener(tls=False))
    secured.add_user("other")
    reload(proxy)

    def attempt(name, password=None, source="127.0.0.3"):
        """Returns the delay that the proxy has given it."""
        guest, known = secured.guest(proxy.address, source=source), len(proxy.log)
        began = time.monotonic()
        try:
            guest.log_in(name, password, mechanism)
        except KafkaError:
            assert password
        delay = sum(map(int, re.findall(r"waits (\d+) ms", proxy.log[known:])))
        assert time.monotonic() - began >= delay / 1000 - 0.002
        return delay

    assert attempt("app") == 0
    assert [attempt("other", WRONG) for _ in range(8)] == [0] * 5 + [100, 200, 400]
    assert attempt("app") == 0, "a neighbour that has been right"
    assert attempt("other", source="127.0.0.4") == 0
    assert [attempt("other"), attempt("other")] == [800, 0]


# --- PKCS #12 ---


@pytest.fixture
def stores(secured, tmp_path):
    """Key stores from openssl, one with Java 8's ciphers, and a trust store from keytool."""
    pki, lock = secured.pki, ["-passout", f"pass:{KEY_PASSWORD}"]
    for name, flags in (("server", ["-legacy"]), ("client", [])):
        files = ["-in", pki[f"{name}.pem"], "-out", tmp_path / f"{name}.p12"]
        run(["openssl", "pkcs12", "-export", *flags, *lock, *files])
    for kind, name in (("pkcs12", "ca.p12"), ("jks", "ca.jks")):
        store = ["-storetype", kind, "-keystore", tmp_path / name, "-storepass", KEY_PASSWORD]
        run(["keytool", "-importcert", "-noprompt", "-file", pki.ca, *store])
    return lambda own: {
        "security.protocol": "SSL",
        "ssl.keystore.location": tmp_path / f"{own}.p12",
        "ssl.keystore.password": KEY_PASSWORD,
        "ssl.truststore.location": tmp_path / "ca.p12",
        "ssl.truststore.password": KEY_PASSWORD,
    }


def test_pkcs_12_files_serve_both_sides_and_their_faults_are_named(secured, stores, tmp_path):
    listener = stores("server") | {"ssl.client.auth": "required"}
    proxy = secured.proxy(
        {"cluster": stores("client"), LISTENER: listener}, brokers=secured.cluster.mutual
    )
    topic = secured.cluster.create_topic()
    cases = [
        ({"ssl.keystore.password": WRONG}, "ssl.keystore.password is wrong"),
        ({"ssl.truststore.password": None}, "ssl.truststore.password is not set"),
        ({"ssl.truststore.location": tmp_path / "ca.jks"}, "is not PKCS #12; .keytool"),
        ({"ssl.keystore.location": tmp_path / "ca.p12"}, "does not hold a key"),
        ({"ssl.keystore.location": tmp_path / "none"}, "cannot read"),
        ({"ssl.ca.location": secured.pki.ca}, "not both"),
    ]

    assert secured.tls_guest(proxy.address, certificate="client").write(topic).offset == 0
    with pytest.raises(HUNG_UP):
        secured.tls_guest(proxy.address, certificate="foreign").write(topic)
    for keys, cause in cases:
        result = secured.check(stores("client") | keys)
        assert result.returncode != 0
        assert re.search(cause, result.stderr), result.stderr
