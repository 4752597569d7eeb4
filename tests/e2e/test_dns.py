"""Brokers' names resolve as for any program, here by name servers that the tests run."""

import contextlib
import signal
import socket
import socketserver
import struct
import threading

import pytest

from rig import api
from rig.net import LOOPBACK, Address, has_ipv6, unused_address
from rig.wait import wait_for

TYPE_A = 1
ANSWERED, TRUNCATED, NO_SUCH_NAME = 0x8180, 0x8380, 0x8183
NAME = b"\x05kafka\x04test\0"
OUTCOME = r"cannot resolve the name|\bready$"


class NameServer:
    """Says that kafka.test is at the loopback address. With `flags` None it is silent over UDP."""

    def __init__(self, stack, flags, host):
        self.flags = flags
        self.asked = []  # by "udp" or "tcp"
        self.address = Address(host, unused_address().port)
        for kind, handle in (
            (socketserver.UDPServer, self._on_datagram),
            (socketserver.ThreadingTCPServer, self._on_connection),
        ):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            own = type("Server", (kind,), {"address_family": family, "daemon_threads": True})
            server = stack.enter_context(own(tuple(self.address), handle))
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            stack.callback(server.shutdown)

    def _on_datagram(self, request, peer, _server):
        query, sender = request
        self.asked.append("udp")
        if self.flags:
            sender.sendto(answer_to(query, self.flags), peer)

    def _on_connection(self, connection, _peer, _server):
        with connection.makefile("rb") as stream:
            while length := stream.read(2):
                self.asked.append("tcp")
                answer = answer_to(stream.read(int.from_bytes(length, "big")), ANSWERED)
                connection.sendall(struct.pack(">H", len(answer)) + answer)


def answer_to(query, flags):
    question = query[12 : query.index(0, 12) + 5]
    flags = flags if question.startswith(NAME) else NO_SUCH_NAME
    found = flags == ANSWERED and int.from_bytes(question[-4:-2], "big") == TYPE_A
    header = query[:2] + struct.pack(">HHHHH", flags, 1, found, 0, 0)
    record = b"\xc0\x0c" + struct.pack(">HHIH", TYPE_A, 1, 0, 4) + socket.inet_aton(LOOPBACK)
    return header + question + (record if found else b"")


@pytest.fixture
def name_server():
    with contextlib.ExitStack() as stack:
        yield lambda flags=ANSWERED, host=LOOPBACK: NameServer(stack, flags, host)


@pytest.fixture
def start(lab, cluster, tmp_path):
    def start(*servers, name="kafka.test", lines="", until=OUTCOME):
        resolv_conf = tmp_path / "resolv.conf"
        resolv_conf.write_text("".join(f"nameserver {s.address}\n" for s in servers) + lines)
        config = {"proxy": {"resolv.conf": resolv_conf, "request.timeout": "1m"}}
        proxy = lab.proxy(config, brokers=f"{name}:{cluster.direct.port}", start=False)
        proxy.start(wait_for=until)
        return proxy

    return start


def test_a_name_is_asked_for_until_it_exists(start, name_server):
    server = name_server(NO_SUCH_NAME)
    proxy = start(server)
    assert "cannot resolve the name" in proxy.log
    server.flags = ANSWERED
    proxy.wait_for_log("; ready")


def test_the_proxy_takes_a_signal_while_the_name_server_is_silent(start, name_server):
    server = name_server(None)
    proxy = start(server, lines="options timeout:30 attempts:5", until="listening on")
    wait_for("a query", lambda: server.asked)
    proxy.send_signal(signal.SIGTERM)
    assert proxy.wait() == 0
    assert "cannot resolve" not in proxy.log


def test_later_name_servers_are_not_asked_while_the_first_answers(start, name_server, measured):
    first, *others = name_server(), name_server(NO_SUCH_NAME), name_server(NO_SUCH_NAME)
    proxy = start(first, *others, lines="options timeout:30")

    measured("queries to each server", [len(server.asked) for server in (first, *others)])
    assert [server.asked for server in others] == [[], []]
    assert api.metadata(proxy.address).brokers


def test_the_next_name_server_is_asked_when_the_first_is_silent(start, name_server):
    first, second = name_server(None), name_server()
    start(first, second, lines="options timeout:1", until="; ready")
    assert first.asked
    assert second.asked


def test_a_truncated_answer_is_asked_for_again_over_tcp(start, name_server):
    server = name_server(TRUNCATED)
    assert "cannot resolve" not in start(server, lines="options timeout:30").log
    assert {*server.asked} == {"udp", "tcp"}


@pytest.mark.parametrize("host", [LOOPBACK, *["::1"] * has_ipv6()])
def test_a_short_name_is_tried_in_each_search_domain(start, name_server, host):
    server = name_server(host=host)
    lines = "search other.test test # the second has it\noptions ndots:2 timeout:30"
    assert "cannot resolve" not in start(server, name="kafka", lines=lines).log
    assert server.asked
