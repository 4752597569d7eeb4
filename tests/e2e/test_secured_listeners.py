"""Who gets in at a listener. Whoever does not is told so, and no request of theirs goes on."""

import base64
import os
import select
import socket
import ssl
import stat
import time

import pytest

from rig import api
from rig.api import Error, KafkaError
from rig.guest import MECHANISMS, password_of, proxy_header
from rig.pki import KEY_PASSWORD, SECRET
from rig.records import Batch, Record
from rig.secured import listener_sections
from rig.wait import wait_for
from rig.wire import Api, Writer

WRONG = f"{SECRET}-but-wrong"
BALANCER, STRANGER = "127.0.0.3", "127.0.0.4"
BALANCED = {"proxy.protocol": "v2", "proxy.protocol.from": BALANCER}


@pytest.fixture
def topic(secured):
    return secured.cluster.create_topic()


@pytest.fixture
def door(secured, topic):
    """Tries a way in: a function that takes a client.id, and returns a guest that is to write."""
    relay, refused = secured.cluster.relay, f"refused-{topic}"

    class Door:
        def refuses(self, enter, cause):
            proxy = secured.proxies[-1]
            before = len(proxy.current_log)
            with pytest.raises((OSError, KafkaError)) as refusal:
                enter(refused).write(topic)
            assert not isinstance(refusal.value, TimeoutError)
            wait_for(repr(cause), lambda: cause in proxy.current_log[before:])

        def admits(self, enter):
            """This is also the control, which shows that the relay would have counted."""
            writes = relay.requests(Api.PRODUCE, topic)
            assert enter(topic).write(topic).error == Error.NONE
            assert relay.requests(Api.PRODUCE, topic) > writes

    yield Door()
    assert relay.connections(refused) == 0


# --- TLS ---


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
@pytest.mark.parametrize(("minimum", "refused"), [(None, 2), ("TLSv1", 0), ("TLSv1.3", 3)])
def test_tls_versions(secured, door, minimum, refused):
    proxy = secured.gate(secured.tls_listener() | {"ssl.min.version": minimum})

    def speaking(version):
        context = secured.pki.client_context()
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
        return lambda name: secured.guest(proxy.address, name).secure(context)

    versions = ["TLSv1", "TLSv1_1", "TLSv1_2", "TLSv1_3"]
    for version in versions[:refused]:
        door.refuses(speaking(version), "lower ssl.min.version")
    for version in versions[refused:]:
        door.admits(speaking(version))


def test_client_certificates(secured, door):
    key = {"ssl.key.location": secured.pki["server-encrypted.key"]}
    proxy = secured.gate(secured.mutual_listener() | key | {"ssl.key.password": KEY_PASSWORD})

    def showing(certificate):
        return lambda name: secured.tls_guest(proxy.address, name, certificate)

    door.refuses(showing(None), "this listener has ssl.client.auth = required")
    door.refuses(showing("foreign"), "issuer certificate): if its CA is to be trusted, add that")
    door.refuses(showing("expired"), "(certificate has expired): the client needs a new one")
    door.refuses(showing("revoked"), "(certificate revoked): the client needs a new one")
    door.refuses(showing("server"), "ssl.crl.location needs a list from every CA")
    door.admits(showing("client"))


def test_a_client_certificate_may_come_with_a_chain(secured, door):
    proxy = secured.gate(secured.mutual_listener() | {"ssl.crl.location": None})

    door.admits(lambda name: secured.tls_guest(proxy.address, name, "server"))


@pytest.mark.parametrize(
    ("certificate", "cause"),
    [
        ("expired", "certificate expired): renew ssl.certificate.location"),
        ("foreign", "the client does not trust the CA of this listener's certificate"),
        ("localhost", "the client refuses this listener's certificate; check its CA, names"),
    ],
)
def test_a_client_that_refuses_the_listener_is_explained(secured, door, certificate, cause):
    proxy = secured.gate(secured.tls_listener(certificate))

    door.refuses(lambda name: secured.tls_guest(proxy.address, name), cause)


def test_the_wrong_protocol_is_explained(secured, door):
    listeners = listener_sections(tls=secured.tls_listener())
    tls = listeners["listener tls"]["listen"]
    plain = secured.gate(config=listeners).address

    door.refuses(lambda name: secured.guest(tls, name), "speaks plaintext, and must be set to SSL")
    door.refuses(lambda name: secured.tls_guest(plain, name), "speaks TLS, and this connection is")
    door.refuses(lambda name: secured.guest(plain, name).log_in("app"), "this listener has none")
    door.admits(lambda name: secured.tls_guest(tls, name))


def test_frames_that_no_socket_takes_at_once(secured):
    topic = secured.cluster.create_topic(configs={"max.message.bytes": 16 << 20})
    proxy = secured.gate(secured.tls_listener(), brokers=secured.cluster.sasl)
    guest = secured.tls_guest(proxy.broker_address(1))
    guest.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
    record = Record(os.urandom(5 << 20))

    assert guest.write(topic, record).error == Error.NONE
    assert api.fetch(guest, topic, 0, 0)[0].records == [record]


@pytest.mark.long
def test_small_answers_pile_up_before_a_slow_reader(secured):
    guest = secured.tls_guest(secured.gate(secured.tls_listener()).address)
    expected = guest.call(Api.API_VERSIONS, 0, Writer()).data[4:]
    count = (5 << 20) // len(expected)

    for _ in range(count):
        guest.send(Api.API_VERSIONS, 0, Writer())
    time.sleep(5)

    assert all(guest.receive().data[4:] == expected for _ in range(count))


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_acks_0_and_a_close_at_once_lose_nothing(secured, topic, version):
    proxy = secured.gate(secured.tls_listener())
    context = secured.pki.client_context()
    context.maximum_version = ssl.TLSVersion[version]
    values = [b"%999d" % number for number in range(1000)]

    for start in range(0, len(values), 200):
        with secured.guest(proxy.address).secure(context) as guest:
            for value in values[start : start + 200]:
                api.send_produce(guest, topic, Batch([Record(value)]), acks=0)

    wait_for("all records", lambda: sorted(secured.log(topic).values) == values)


# --- SASL ---


@pytest.mark.parametrize("version", [0, 1])
def test_passwords(secured, door, version):
    secured.add_user("a,b=\u00e9", "with blanks, = and \u00e9")
    proxy = secured.gate(secured.sasl_listener())

    def as_user(*login):
        return lambda name: secured.tls_guest(proxy.address, name).log_in(*login, version)

    for mechanism in MECHANISMS:
        cause = "is refused: the name or password is wrong; see sasl.users.file"
        door.refuses(as_user("app", WRONG, mechanism), f'{mechanism} login as "app" {cause}')
        door.refuses(as_user("unknown", None, mechanism), cause)
        door.admits(as_user("app", None, mechanism))
        door.admits(as_user("a,b=\u00e9", "with blanks, = and \u00e9", mechanism))


def test_a_write_without_a_login_goes_nowhere(secured, door):
    proxy = secured.gate(secured.sasl_listener(tls=False))

    def midway(name):
        guest = secured.guest(proxy.address, name)
        guest.handshake("SCRAM-SHA-256")
        guest.exchange("n,,n=app,r=nonce")
        return guest

    early = "it sent Produce before it had logged in; this listener needs SASL"
    door.refuses(lambda name: secured.guest(proxy.address, name), early)
    door.refuses(midway, early)
    door.admits(lambda name: secured.guest(proxy.address, name).log_in("app"))


def test_requests_behind_a_wrong_password_go_nowhere(secured, door, topic):
    proxy = secured.gate(secured.sasl_listener(tls=False))

    def heedless(name):
        guest = secured.guest(proxy.address, name)
        guest.handshake("PLAIN")
        guest.send_token(f"\0app\0{WRONG}")
        api.send_produce(guest, topic, Batch([Record(b"behind")]), acks=0)
        assert guest.receive().int16() == Error.SASL_AUTHENTICATION_FAILED
        return guest

    door.refuses(heedless, "the name or password is wrong")
    door.admits(lambda name: secured.guest(proxy.address, name).log_in("app"))
    assert b"behind" not in secured.log(topic).values


def test_other_mechanisms_get_a_clear_error(secured):
    only = {"sasl.enabled.mechanisms": "SCRAM-SHA-512"}
    proxy = secured.gate(secured.sasl_listener(tls=False) | only)
    causes = {
        "GSSAPI": "is not supported; use PLAIN or SCRAM",
        "OAUTHBEARER": "this listener does not take; see .*sasl.passthrough",
        "PLAIN": "this listener does not take; see sasl.enabled.mechanisms",
    }

    for mechanism, cause in causes.items():
        guest = secured.guest(proxy.address)
        assert guest.handshake(mechanism) == (Error.UNSUPPORTED_SASL_MECHANISM, ["SCRAM-SHA-512"])
        assert guest.is_closed_by_peer()
        proxy.wait_for_log(f"{mechanism}, which {cause}")

    kerberos_token = Writer().blob(b"\x60\x82\x02\x00" + bytes(512)).data
    assert secured.guest(proxy.address).announce(kerberos_token).is_closed_by_peer()
    proxy.wait_for_log(r"GSSAPI \(Kerberos\), which is not supported")


def test_add_user_makes_a_private_file_and_changes_passwords(secured, door):
    path = secured.users_file
    secured.add_user("other")
    secured.add_user("app", WRONG)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o640)

    listener = secured.sasl_listener(tls=False)

    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    text = path.read_text()
    assert [line.split()[0] for line in text.splitlines()] == ["#", "other", "app"]
    assert SECRET not in text

    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    secured.add_user("late")
    path.write_bytes("\ufeff".encode() + path.read_bytes())
    address = secured.gate(listener).address
    door.refuses(lambda name: secured.guest(address, name).log_in("app", WRONG), "is wrong")
    for user in ("other", "app", "late"):
        door.admits(lambda name, user=user: secured.guest(address, name).log_in(user))


def test_a_stranger_gets_small_frames_and_little_time(secured, topic):
    listener = secured.sasl_listener() | BALANCED
    proxy = secured.gate(listener, {"proxy": {"login.timeout": "1s"}})
    patient = secured.gate(listener)
    silent = {
        "its PROXY header did not come in time": secured.guest(proxy.address, source=BALANCER),
        "its TLS handshake did not come in time": secured.guest(proxy.address),
    }

    secured.tls_guest(patient.address).announce(Writer().int32(8193).data)
    patient.wait_for_log("a frame of 8193 bytes is over the limit of 8192")
    member = secured.tls_guest(patient.address).log_in("app")
    assert member.write(topic, Record(bytes(100_000))).error == Error.NONE

    for cause, guest in silent.items():
        assert guest.is_closed_by_peer()
        proxy.wait_for_log(cause)


def test_the_deadline_holds_for_a_stranger_that_keeps_talking(secured):
    proxy = secured.gate(secured.sasl_listener(tls=False), {"proxy": {"login.timeout": "1s"}})
    guest = secured.guest(proxy.address)

    with pytest.raises(ConnectionError):
        wait_for("the close", lambda: not guest.call(Api.API_VERSIONS, 0, Writer()))

    proxy.wait_for_log("it has not logged in within login.timeout")


def test_slow_hashing_holds_up_no_other_client(secured, topic):
    salt, key = (base64.b64encode(os.urandom(size)).decode() for size in (16, 32))
    secured.users_file.write_text(f"slow SCRAM-SHA-256$1000000:{salt}${key}:{key}\n")
    one_thread = {"proxy": {"threads": 1, "login.timeout": "5m"}}
    proxy = secured.gate(secured.sasl_listener(tls=False), one_thread)
    waiting = [secured.guest(proxy.address) for _ in range(200)]

    for guest in waiting:
        guest.handshake("PLAIN")
    for guest in waiting:
        guest.send_token(f"\0slow\0{password_of('slow')}")
    other = secured.guest(proxy.address).log_in("app", mechanism="SCRAM-SHA-512")

    assert other.write(topic).error == Error.NONE
    answered, _, _ = select.select([guest.socket for guest in waiting], [], [], 0)
    assert len(answered) < len(waiting)

    for guest in waiting:
        guest.close()
    next_in_line = secured.guest(proxy.address).log_in("app")
    assert next_in_line.write(topic).error == Error.NONE
    assert proxy.log.count('"slow" is refused') < len(waiting), "those who left are not hashed for"


# --- Addresses ---


def test_allow(secured, door):
    proxy = secured.gate({"allow": "127.0.0.2/31, ::1"})

    for address in (proxy.address, proxy.broker_address(1)):
        door.refuses(
            lambda name, to=address: secured.guest(to, name, STRANGER),
            'its address is not in the listener\'s "allow"',
        )
        door.admits(lambda name, to=address: secured.guest(to, name, "127.0.0.3"))


def test_proxy_headers(secured, door):
    allow = {"allow": f"192.0.2.0/24, 2001:db8::/32, {STRANGER}"}
    proxy = secured.gate(BALANCED | allow)

    def sending(header, source=BALANCER):
        return lambda name: secured.guest(proxy.address, name, source).announce(header)

    door.admits(sending(proxy_header("192.0.2.1")))
    door.admits(sending(proxy_header("2001:db8::1", padding=4000)))
    door.admits(sending(b"", STRANGER))
    door.refuses(sending(proxy_header("198.51.100.1")), "from 198.51.100.1:1234 to listener")
    door.refuses(sending(proxy_header("192.0.2.1", padding=4096)), "longer than 4096 bytes")
    door.refuses(sending(b""), "it does not begin with a PROXY v2 header")
    door.refuses(sending(proxy_header("192.0.2.1"), STRANGER), "is not in proxy.protocol.from")
    door.refuses(sending(proxy_header("192.0.2.1"), "127.0.0.5"), "is not in the listener's")
    door.refuses(sending(proxy_header(None)), "debug: refusing a connection")


def test_a_proxy_header_may_trickle_in_before_tls(secured, door):
    proxy = secured.gate(secured.tls_listener() | BALANCED | {"allow": "192.0.2.1"})

    def trickling(name):
        guest = secured.guest(proxy.address, name, BALANCER)
        for byte in proxy_header("192.0.2.1"):
            guest.announce(bytes([byte]))
            time.sleep(0.002)
        return guest.secure(secured.pki.client_context())

    door.admits(trickling)


def test_two_announced_addresses_are_two_clients(secured, topic):
    proxy = secured.gate(BALANCED | {"allow": "192.0.2.0/24", "retry.match": "content"})
    record = Record(b"same")

    def write_from(host):
        guest = secured.guest(proxy.address, source=BALANCER).announce(proxy_header(host))
        return guest.write(topic, record).offset

    assert [write_from(f"192.0.2.{host}") for host in (1, 2, 1, 2)] == [0, 1, 0, 1]
