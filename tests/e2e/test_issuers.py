"""The proxy's logins with OAuth tokens and Kerberos tickets, whose issuers can fail."""

import json
import re
import shlex
import time

import pytest

from rig import api, faults
from rig.admin import Admin, reload, watched
from rig.api import Error, KafkaError
from rig.copier import paused
from rig.fleet import Fleet
from rig.guest import HUNG_UP, password_of
from rig.kdc import REALM
from rig.oauth import LIFETIME
from rig.pipeline import Pipeline
from rig.pki import SECRET
from rig.producer import Workload
from rig.proxy import LISTENER
from rig.records import Batch, Record
from rig.relay import Fault
from rig.secured import listener_sections, overrides
from rig.wait import wait_for
from rig.wire import Api, Writer

with_each_issuer = pytest.mark.parametrize("issued", ["OAUTHBEARER", "GSSAPI"], indirect=True)
URL = "sasl.oauthbearer.token.endpoint.url"
FILE, COMMAND = "sasl.oauthbearer.token.file", "sasl.oauthbearer.token.command"


def assert_refused(lab, keys, cause):
    result = lab.check(keys, "--connect")
    assert result.returncode == 1, result.stdout + result.stderr
    assert re.search(f"cannot reach Kafka: .*{cause}", result.stderr), result.stderr
    assert not lab.oauth.leaks(result.stdout + result.stderr)


def gate_with(lab, keys, **options):
    """A proxy with exactly those keys in [cluster]."""
    cluster = dict.fromkeys(lab.login()) | keys
    return lab.gate(config=watched({"cluster": cluster}), **options)


@with_each_issuer
@pytest.mark.parametrize(
    ("count", "renewals"),
    [(5000, 2), pytest.param(50_000, 10, marks=pytest.mark.long)],
    ids=["short", "full"],
)
def test_an_old_client_goes_on_through_renewals_and_an_outage(issued, measured, count, renewals):
    relay, issued_before = issued.cluster.relay, issued.issues()
    proxy = issued.gate(config=watched())
    admin = Admin(proxy)
    producer = issued.producer("java-0.9", proxy.address, Workload(count), held=True)
    consumer = issued.consumer("java-0.9", proxy.address, producer.topic)

    def write_until(what, is_done):
        def step():
            producer.release(count // (renewals * 100))
            time.sleep(0.1)
            return is_done()

        producer.wait_for(what, step)

    for number in range(1, renewals + 1):
        write_until("a renewal", lambda n=number: issued.issues() > issued_before + n)
    producer.wait_for_reports()

    with issued.issuer.failing():
        write_until("the alarm", lambda: "issuer_failing" in admin.degraded())
        faults.send_undisturbed([producer], 0.01)
        time.sleep(2 * LIFETIME - 5)
        stored = producer.reported
        producer.release(count // 10)
        time.sleep(2)
        assert producer.reported == stored < count, "the writes wait"
        assert not issued.oauth.leaks(json.dumps(admin.status()))

    verdict = issued.verdict(producer)
    consumer.wait_for("all records", lambda: len(set(consumer.values)) >= count)
    logins = relay.faults(Fault.LOGIN, producer.client_id)
    measured(
        issued.mechanism, f"{verdict}, {issued.issues() - issued_before} issues, {logins} logins"
    )
    assert verdict.is_exactly_once
    assert verdict.stored == verdict.acknowledged == count
    assert sorted(consumer.values) == sorted(issued.log(producer.topic).values)
    assert logins >= renewals // 2
    assert "issuer_failing" not in admin.degraded()
    assert len(re.findall(r"principal \S+ gets no t", proxy.log)) == 1
    assert re.search(r"principal \S+ gets its \w+ again", proxy.log)


@with_each_issuer
def test_a_fleet_has_transactions_across_renewals(issued, measured):
    pipeline = Pipeline(issued.cluster, issued.mechanism.lower())
    config = {"cluster": issued.login(), LISTENER: {"allow": "127.0.0.0/8"}, **pipeline.config()}

    with Fleet(issued, config, size=2) as fleet:
        copier = issued.copier("librdkafka-c", fleet.address, pipeline)
        began = time.monotonic()
        while time.monotonic() < began + LIFETIME + 2:
            pipeline.feed(20)
            pipeline.wait_until_committed()
        with paused([copier], 100):
            copier.restart()
        measured(issued.mechanism, outcome := pipeline.outcome())

    assert outcome.is_exactly_once
    assert outcome.aborted > 0


def test_check_connect_names_what_is_wrong_with_a_token(issued):
    login = issued.login()
    cases = [
        ({"sasl.oauthbearer.client.secret": SECRET}, "401 and invalid_client; .*client.secret"),
        ({"sasl.oauthbearer.scope": "a b"}, 'the audience "a b", .*expected.audience'),
        ({"https.ca.location": None}, "certificate.*; check https.ca.location"),
        ({URL: f"http://{issued.cluster.brokers[1].behind_relay}"}, "endpoint cannot be asked"),
        ({"bootstrap.servers": issued.cluster.sasl}, "it does not take OAUTHBEARER"),
    ]

    assert "is reached as gate" in issued.check(login, "--connect").stdout
    for keys, cause in cases:
        assert_refused(issued, login | keys, cause)


@pytest.mark.parametrize("issued", ["GSSAPI"], indirect=True)
def test_check_connect_names_what_is_wrong_with_a_ticket(issued):
    kdc, login = issued.kdc, issued.login()
    kdc.add("renewed", "stale")
    kdc.add("renewed", "renewed")
    kdc.add("other/127.0.0.1", "other")
    principal, keytab = "sasl.kerberos.principal", "sasl.kerberos.keytab"
    cases = [
        ({principal: "nobody"}, f"nobody@{REALM}.*; check sasl.kerberos.principal"),
        ({keytab: kdc.keytab("alice")}, "; check sasl.kerberos.principal against .*keytab"),
        ({principal: "renewed", keytab: kdc.keytab("stale")}, "does not hold .* current key"),
        ({keytab: kdc.keytab("missing")}, "sasl.kerberos.keytab: cannot read"),
        ({keytab: kdc.config}, "sasl.kerberos.keytab"),
        ({principal: "gate@OTHER.EXAMPLE"}, "no suitable keys for gate@OTHER.EXAMPLE"),
        ({"sasl.kerberos.service.name": "none"}, "none/127.0.0.1.*check sasl.kerberos.service"),
        ({"sasl.kerberos.service.name": "other"}, "it refuses the ticket of .* for other/"),
    ]

    assert f"is reached as gate@{REALM}" in issued.check(login, "--connect").stdout
    for keys, cause in cases:
        assert_refused(issued, login | keys, cause)


def test_an_endpoint_that_answers_nonsense_is_named(issued):
    expired = json.dumps({"access_token": issued.oauth.token("gate", -5)}).encode()
    cases = [
        ((200, b"<html>log in</html>"), "no JSON with an access_token"),
        ((200, b"OK"), "no JSON with an access_token"),
        ((200, b'{"access_token": "a\\u0001auth=b"}'), "no JSON with an access_token"),
        ((200, b"[" * 60_000), "no JSON with an access_token"),
        ((200, b" " * 1_000_000), "more than 65536 bytes"),
        ((200, expired), "a token that has expired"),
        ((302, b""), f"status 302; check {URL}"),
        ((503, f'{{"error": "{SECRET}"}}'.encode()), "status 503\n"),
    ]

    for answer, cause in cases:
        with issued.oauth.failing(answer):
            assert_refused(issued, issued.login(), cause)


@with_each_issuer
def test_a_stalled_issuer_holds_up_neither_other_principals_nor_a_stop(issued):
    listeners = listener_sections(plain=overrides(issued.login("alice", "PLAIN")))
    proxy = issued.gate(
        config=watched(listeners | {"proxy": {"request.timeout": "2s", "threads": 1}})
    )
    topic = issued.cluster.create_topic()
    stall = issued.kdc.frozen() if issued.mechanism == "GSSAPI" else issued.oauth.failing("stalls")

    with stall:
        wait_for("the alarm", lambda: "issuer_failing" in Admin(proxy).degraded())
        assert issued.guest(listeners["listener plain"]["listen"]).write(topic).offset == 0
        proxy.stop()


def test_a_token_file_is_read_again(issued, tmp_path):
    path = tmp_path / "token"
    path.write_text(f"\ufeff{issued.oauth.token('gate', 6)}\r\n")
    proxy = gate_with(issued, issued.sasl() | {FILE: path})
    topic = issued.cluster.create_topic()
    guest = issued.guest(proxy.address)
    assert guest.write(topic).offset == 0

    proxy.wait_for_log("the token file holds a token that has expired")
    api.send_produce(guest, topic, Batch([Record(b"waits")]))
    assert "issuer_failing" in Admin(proxy).degraded()
    path.write_text(json.dumps({"access_token": issued.oauth.token("gate", 60)}))

    wait_for("the write", lambda: issued.log(topic).values[1:] == [b"waits"])


def test_a_token_command_is_run_and_its_failures_are_named(issued, tmp_path):
    path = tmp_path / "token"
    path.write_text(issued.oauth.token("alice", 60))
    traced = f"set -x; echo $(cat {shlex.quote(str(path))})"
    proxy = gate_with(issued, issued.sasl() | {COMMAND: traced})
    cases = [
        ("exit 3", "ends with status 3"),
        ("kill $$", "ends with signal 15"),
        ("echo two words", "prints neither a token alone nor JSON"),
        ("yes", "prints more than 65536 bytes"),
        ("echo opaque", "refuses the token, which has no readable claims"),
    ]

    assert issued.guest(proxy.address).write(issued.cluster.create_topic()).offset == 0
    for command, cause in cases:
        assert_refused(issued, issued.sasl() | {COMMAND: command}, cause)

    stuck = {"proxy": {"request.timeout": "1s"}, "cluster": issued.sasl() | {COMMAND: "sleep 99"}}
    issued.proxy(stuck, start=False).start(wait_for="does not end within request.timeout")


def test_a_reload_mends_a_wrong_secret_under_javas_key_names(issued):
    key = "sasl.oauthbearer.client.credentials.client.secret"
    proxy = gate_with(
        issued, issued.login() | {"sasl.oauthbearer.client.secret": None, key: SECRET}, start=False
    )
    proxy.start(wait_for="gets no token.*invalid_client")
    assert Admin(proxy).get("/readyz").status == 503

    proxy.config["cluster"][key] = password_of("gate")
    reload(proxy)

    proxy.wait_for_log(r"\bready$")


def test_extensions_reach_the_broker(issued, tmp_path):
    """A second proxy stands in for a broker that reads them, since it names its clients by them."""
    behind = issued.gate(passthrough(issued) | {"security.protocol": "SASL_SSL"})
    keys = issued.login("alice") | {"bootstrap.servers": behind.address}

    for extensions in ("a=1, pool = two words", "a=1,pool=two words", "a=2"):
        result = issued.check(keys | {"sasl.oauthbearer.extensions": extensions}, "--connect")
        assert result.returncode == 0, result.stderr
    token = issued.oauth.token("alice")
    issued.tls_guest(behind.address).show_token(token, "a=1\1pool=two words\1")

    names = re.findall(r'has logged in as "(alice\S+)"', behind.log)
    assert names[0] == names[1] == names[3] != names[2]


# --- Clients' own tokens ---


def passthrough(lab):
    return lab.tls_listener() | {"security.protocol": "SASL_SSL", "sasl.passthrough": "true"}


def test_the_cluster_judges_a_clients_token(issued):
    proxy, oauth = issued.gate(passthrough(issued)), issued.oauth
    topic, bobs = issued.cluster.create_topic(), issued.cluster.create_topic("bob")

    def guest(token, **options):
        return issued.tls_guest(proxy.address).show_token(token, **options)

    large = oauth.token("alice", groups=["group"] * 1500)
    assert guest(large, version=0).write(topic).error == Error.NONE
    assert guest(oauth.token("bob")).write(topic).error == Error.TOPIC_AUTHORIZATION_FAILED
    assert guest(oauth.token("bob")).write(bobs).error == Error.NONE
    assert issued.tls_guest(proxy.address).log_in("alice").write(topic).error == Error.NONE

    forged = f"{oauth.token('alice').rpartition('.')[0]}.{oauth.token('bob').rpartition('.')[2]}"
    for token in (forged, oauth.token("alice", -5), oauth.token("alice", aud="x"), "a b", ""):
        with pytest.raises(KafkaError, match="error 58"):
            guest(token)
    with pytest.raises(KafkaError, match="error 58"):
        guest(oauth.token("alice"), extensions=f"auth=Bearer {oauth.token('bob')}\1")


def test_a_client_must_log_in_again_when_its_token_expires(issued):
    proxy, oauth = issued.gate(passthrough(issued)), issued.oauth
    topic = issued.cluster.create_topic()
    late, renewing, changing = (
        issued.tls_guest(proxy.address).show_token(oauth.token("alice", 6)) for _ in range(3)
    )
    assert 0 < late.lifetime_ms < 6000

    renewing.show_token(oauth.token("alice", 60))
    with pytest.raises(HUNG_UP):
        changing.show_token(oauth.token("bob", 60))
    time.sleep(7)

    assert renewing.write(topic).offset == 0
    with pytest.raises(HUNG_UP):
        late.write(topic)
    proxy.wait_for_log("its token has expired, and it has not logged in again")
    assert len(issued.log(topic).values) == 1


def test_a_principal_uses_its_newest_token_until_that_expires(issued):
    """The broker's logins end with the token that they were made with, and so show which it was."""
    relay, oauth = issued.cluster.relay, issued.oauth
    proxy, topic = issued.gate(passthrough(issued)), issued.cluster.create_topic()
    lasting, brief = (issued.tls_guest(proxy.address, topic) for _ in range(2))
    lasting.show_token(oauth.token("alice", 600))
    api.end_offset(lasting, topic, 0, replica=-1)
    brief.show_token(oauth.token("alice", 6))
    assert brief.write(topic).offset == 0

    time.sleep(7)
    logins = relay.faults(Fault.LOGIN, topic)

    assert lasting.write(topic).offset == 1
    assert relay.faults(Fault.LOGIN, topic) > logins


def test_a_token_that_gets_in_just_after_its_expiry_displaces_no_other(issued):
    """The broker allows for three seconds between the clocks."""
    proxy, oauth = issued.gate(passthrough(issued)), issued.oauth
    topic = issued.cluster.create_topic()
    current = issued.tls_guest(proxy.address).show_token(oauth.token("alice", 600))

    stale = issued.tls_guest(proxy.address).show_token(oauth.token("alice", -1, iat=0))
    api.send_produce(stale, topic, Batch([Record(b"late")]))

    assert 0 < stale.lifetime_ms <= 1000
    time.sleep(3)
    assert current.write(topic).error == Error.NONE


def test_a_renewal_may_take_long_but_never_waits_for_its_own_token(issued):
    proxy = issued.gate(passthrough(issued), {"proxy": {"login.timeout": "3s"}})
    topic, oauth = issued.cluster.create_topic(), issued.oauth
    slow, stuck = (
        issued.tls_guest(proxy.address, topic).show_token(oauth.token(name, 5))
        for name in ("gate", "alice")
    )
    slow.handshake("OAUTHBEARER")

    with issued.cluster.relay.stall_requests(topic, Api.PRODUCE):
        api.send_produce(stuck, topic, Batch([Record(b"stuck")]))
        stuck.send(Api.SASL_HANDSHAKE, 1, Writer().string("OAUTHBEARER"))
        proxy.wait_for_log("its token has expired before it could renew its login")

    assert slow.exchange(f"n,,\1auth=Bearer {oauth.token('gate')}\1\1") == ""
    assert slow.write(topic).error == Error.NONE
    issued.tls_guest(proxy.address, topic).show_token(oauth.token("alice")).write(topic)


def test_real_clients_renew_their_tokens_through_a_fleet(issued, measured):
    """With retries=0, any connection that is closed shows as a failed record."""
    keys = issued.login("alice") | {"sasl.oauthbearer.method": "oidc"}
    config = {
        "proxy": {"log.level": "debug"},
        "cluster": issued.login(),
        LISTENER: passthrough(issued),
    }

    with Fleet(issued, config, size=2) as fleet:
        producers = []
        for _ in range(3):
            workload = Workload(2000, rate=80, retries=0, settings=keys)
            producers.append(issued.producer("librdkafka", fleet.address, workload))
        verdicts = [issued.verdict(producer) for producer in producers]
        assert fleet.total("fleet_relayed_connections_total") > 2

    for number, verdict in enumerate(verdicts):
        measured(f"producer {number}", verdict)
        assert verdict.is_exactly_once
        assert verdict.stored == verdict.acknowledged == 2000
    assert not any("token has expired" in proxy.log for proxy in issued.proxies)
