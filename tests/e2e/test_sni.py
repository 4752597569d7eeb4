"""With routing = sni, the TLS server name picks the broker."""

import subprocess

import pytest

from rig import api
from rig.api import Error
from rig.pki import SNI_DOMAIN
from rig.proxy import BINARY, render_ini
from rig.sni import named_connection, sni_config
from rig.wire import Api, Writer


@pytest.fixture
def proxy(lab, pki):
    return lab.proxy(sni_config(pki))


def brokers_through(connection):
    return api.read_brokers(connection.call(Api.METADATA, 1, Writer().count(0)))


def test_each_name_leads_to_its_broker(cluster, proxy, pki):
    topic = cluster.create_topic(replicas=[2])

    def error_from(name):
        with named_connection(proxy.address, name, pki) as connection:
            try:
                api.fetch(connection, topic, 0, 0, wait_ms=0)
            except api.KafkaError as error:
                return error.code
        return Error.NONE

    with named_connection(proxy.address, f"broker-bootstrap.{SNI_DOMAIN}", pki) as connection:
        brokers = brokers_through(connection)

    assert brokers == {n: (f"broker-{n}.{SNI_DOMAIN}", proxy.address.port) for n in (1, 2, 3)}
    assert [error_from(brokers[n].host) for n in (1, 2, 3)] == [6, 0, 6]
    assert error_from(brokers[2].host.upper()) == Error.NONE
    assert f"bootstrap.servers=broker-bootstrap.{SNI_DOMAIN}:{proxy.address.port}\n" in proxy.log
    assert "gets the bootstrap broker" not in proxy.log


@pytest.mark.parametrize("name", [None, "broker-9", "broker-01", "broker--1", "broker-", "x"])
def test_no_name_or_an_unknown_one_gets_the_bootstrap_broker(proxy, pki, name):
    with named_connection(proxy.address, name and f"{name}.{SNI_DOMAIN}", pki) as connection:
        assert len(brokers_through(connection)) == 3

    proxy.wait_for_log(f"gets the bootstrap broker, since .*{name or 'no server name'}")


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({}, 0, None),
        ({"advertised.host": "broker-{id}.other.test"}, 0, "does not cover every name"),
        ({"advertised.host": f"{{id}}.brokers.{SNI_DOMAIN}"}, 0, "does not cover every name"),
        ({"advertised.host": "gate.test"}, 2, "needs {id} once"),
        ({"advertised.host": "{id}.{id}.test"}, 2, "needs {id} once"),
        ({"routing": "single"}, 2, "only for routing = sni"),
        ({"security.protocol": None, "ssl.certificate.location": None}, 2, "use routing = single"),
    ],
)
def test_check_judges_the_pattern_and_the_certificate(pki, tmp_path, change, status, message):
    sections = {name: {**keys, **change} for name, keys in sni_config(pki).items()}
    path = tmp_path / "gate.ini"
    path.write_text(render_ini({"cluster": {"bootstrap.servers": "kafka:9092"}, **sections}))

    result = subprocess.run([BINARY, "--config", path, "--check"], capture_output=True, text=True)

    assert result.returncode == status
    assert message in result.stderr if message else result.stderr == ""
