"""Brokers' names are resolved without blocking, here by a name server that the test runs."""

import contextlib
import signal
import socket
import struct

import pytest

from rig.net import LOOPBACK

TYPE_A = 1


@pytest.fixture
def name_server():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind((LOOPBACK, 0))
        server.settimeout(60)
        yield server


@pytest.fixture
def waiting_proxy(lab, cluster, name_server, tmp_path):
    resolv_conf = tmp_path / "resolv.conf"
    resolv_conf.write_text(f"nameserver {LOOPBACK}:{name_server.getsockname()[1]}\nsearch test\n")
    config = {"proxy": {"resolv.conf": resolv_conf}}
    proxy = lab.proxy(config, brokers=f"kafka.test:{cluster.direct.port}", start=False)
    proxy.start(wait_for="listening on")
    return proxy


def answer_one(server, *, exists):
    """Says that the name is at the loopback address, or that there is no such name."""
    query, peer = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    found = exists and int.from_bytes(question[-4:-2], "big") == TYPE_A
    header = query[:2] + struct.pack(">HHHHH", 0x8180 if exists else 0x8183, 1, found, 0, 0)
    record = b"\xc0\x0c" + struct.pack(">HHIH", TYPE_A, 1, 0, 4) + socket.inet_aton(LOOPBACK)
    server.sendto(header + question + (record if found else b""), peer)
    return question


def test_a_name_is_asked_for_until_it_exists(waiting_proxy, name_server):
    def serve_until(text, *, exists):
        name_server.settimeout(0.1)
        for _ in range(600):
            if text in waiting_proxy.log:
                return
            with contextlib.suppress(TimeoutError):
                assert answer_one(name_server, exists=exists).startswith(b"\x05kafka\x04test")
        pytest.fail(f"no {text!r} in the log")

    serve_until("cannot resolve the name", exists=False)
    serve_until("; ready", exists=True)


def test_the_proxy_takes_a_signal_while_the_name_server_is_silent(waiting_proxy, name_server):
    assert b"kafka" in name_server.recv(512)
    waiting_proxy.send_signal(signal.SIGTERM)
    assert waiting_proxy.wait() == 0
    assert "cannot resolve" not in waiting_proxy.log
