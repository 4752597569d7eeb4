"""A fleet in which nobody dies: homes and relays, what it shows, and whom it lets in."""

import contextlib
import hmac
import ipaddress
import itertools
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import api, faults
from rig.admin import Admin, promtool, reload
from rig.fleet import FLEET_SECRET, SHARDS, Fleet, fleet_status
from rig.guest import Guest, proxy_header
from rig.lab import Lab
from rig.pki import SNI_DOMAIN
from rig.process import run
from rig.producer import Workload
from rig.proxy import BINARY
from rig.records import Batch, Record
from rig.relay import Fault
from rig.sni import java_hosts_flag, named_connection, sni_config
from rig.visitor import Visitor
from rig.wait import PATIENCE, wait_for
from rig.wire import Api, Connection, Reader, Writer

ACCEPTED = b"\0\0\0\1\1"
long = pytest.mark.long


@pytest.fixture(scope="module")
def shared_fleet(shared_cluster, tmp_path_factory):
    shared_cluster.relay.heal()
    shared_cluster.start()
    with Lab(shared_cluster, tmp_path_factory.mktemp("fleet")) as lab, Fleet(lab) as fleet:
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    shared_fleet.settle()
    return shared_fleet


def versioned(body, version=1, oldest_reader=1):
    """A later version has more fields at the end."""
    more = b"" if version == 1 else b"a field of the future"
    return bytes(Writer().int16(version).int16(oldest_reader).raw(body).raw(more).data)


# --- Homes and relays ---


def retry_through(app, first, second):
    """The first try is stored, and its client leaves before the answer."""
    relay, record = app.fleet.lab.cluster.relay, Record(b"%d" % app.stored)
    stalls = relay.faults(Fault.STALL_ANSWERS, app.topic)
    app.entry = first
    with relay.stall_answers(app.topic, Api.PRODUCE), app.open() as connection:
        app.send(connection, record)
        relay.wait_for_fault(Fault.STALL_ANSWERS, app.topic, stalls + 1)
    app.entry = second
    app.run_process(record)


def test_a_retry_is_absorbed_whichever_instances_it_comes_through(fleet):
    home = fleet.running[1]
    app = Visitor(fleet, fleet.source_at(home))

    for first, second in itertools.permutations(fleet.running, 2):
        retry_through(app, first, second)

    log = fleet.lab.log(app.topic)
    assert log.values == [b"%d" % number for number in range(6)]
    assert len({(batch.producer_id, batch.epoch) for batch in log.batches}) == 1
    assert fleet.writers_of(app.topic) == [home]


def test_without_a_fleet_it_is_written_twice(lab):
    with Fleet(lab, size=2, joined=False) as lone:
        retry_through(app := Visitor(lone, "192.0.2.1"), *lone.running)

    assert app.stored == 2


def test_a_connection_is_relayed_only_from_its_first_write(fleet):
    home, entry, _ = fleet.running
    app = Visitor(fleet, fleet.source_at(home))
    app.run_process(app.events[0])
    leader = entry.broker_address(fleet.lab.cluster.leader(app.topic).id)

    def relayed():
        return Admin(entry).metrics()("fleet_relayed_connections_total")

    def read():
        return [r for batch in api.fetch(guest, app.topic, 0, 0) for r in batch.records]

    before = relayed()
    with Guest(leader, app.topic).announce(proxy_header(app.source)) as guest:
        assert read() == app.events[:1]
        assert relayed() == before
        app.write(guest, app.events[1])
        assert relayed() == before + 1
        assert read() == app.events[:2]


def test_real_clients_write_and_read_on_a_port_for_each_broker(fleet):
    lab, workload = fleet.lab, Workload(count=3000, size=2000)
    producer = lab.producer("librdkafka", fleet.address, workload, held=True)
    reader = lab.consumer("sarama", fleet.address, producer.topic)

    faults.lose_an_answer(lab.cluster.relay, Fault.DROP_AND_CLOSE, [producer], 0.5)

    verdict = lab.verdict(producer)
    assert verdict.is_exactly_once
    assert verdict.stored == workload.count
    reader.wait_for("every record", lambda: len(reader.values) >= workload.count)
    reader.kill()
    assert sorted(reader.values) == sorted(lab.log(producer.topic).values)
    assert len(fleet.writers_of(producer.client_id)) == 1


@pytest.mark.parametrize("routing", ["sni"])
def test_a_server_name_still_picks_its_broker_at_the_home(lab, cluster, pki):
    def name_of(broker):
        return f"broker-{broker}.{SNI_DOMAIN}"

    topic, errors = cluster.create_topic(replicas=[2]), []
    with Fleet(lab, sni_config(pki), size=2) as fleet:
        # HAProxy takes the two in turn.
        for broker in (1, 1, 2, 2):
            with named_connection(fleet.address, name_of(broker), pki) as connection:
                api.check(
                    api.produce(connection, topic, Batch([Record(b"%d" % len(errors))])).error
                )
                assert api.metadata_on(connection).brokers[3] == (name_of(3), fleet.address.port)
                try:
                    errors.append(not api.fetch(connection, topic, 0, 0))
                except api.KafkaError as error:
                    errors.append(error.code)
        assert fleet.total("fleet_relayed_connections_total") == 2

    assert errors == [6, 6, 0, 0]


@long
@pytest.mark.parametrize("routing", ["sni"])
def test_java_writes_by_server_names_through_a_takeover(lab, cluster, pki, tmp_path, monkeypatch):
    trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(pki.ca)}
    workload = Workload(count=4000, settings={"security.protocol": "SSL", **trust})
    with Fleet(lab, sni_config(pki)) as fleet:
        bootstrap = f"broker-bootstrap.{SNI_DOMAIN}:{fleet.address.port}"
        with monkeypatch.context() as patch:
            patch.setenv("JDK_JAVA_OPTIONS", java_hosts_flag(tmp_path, fleet.address))
            producer = lab.producer("java", bootstrap, workload, held=True)
        faults.send_undisturbed([producer], 0.25)

        faults.destroy_before_the_answer(
            cluster, fleet.writers_of(producer.topic), [producer], 0.25
        )

        verdict = lab.verdict(producer)
        assert fleet.total("fleet_recovered_records_total") > 0
    assert (verdict.stored, verdict.lost, verdict.duplicated) == (workload.count, 0, 0)


def test_the_first_instance_creates_the_topic(older_lab):
    """One broker, since 48 partitions would slow down the replication of the shared three."""
    lab = older_lab("3.9.2")
    with Fleet(lab, {"fleet": {"name": "new"}}, size=2) as fleet:
        app = Visitor(fleet, "192.0.2.1")
        assert app.run_process(*app.events) == [0, 1, 2, 3]
        assert fleet_status(fleet.running[0])["shard_count"] == 48

    assert len(lab.cluster.metadata(fleet.topic).topics["oncegate-fleet-new"]) == 48
    assert len(lab.log(fleet.topic).records) >= 1
    lab.cluster.delete_topic(fleet.topic)


# --- What it shows ---


def test_status_shows_members_shards_and_the_clients_of_all(fleet):
    apps = [Visitor(fleet, fleet.source_at(home)) for home in fleet.running]
    for app, home in zip(apps, fleet.running, strict=True):
        app.entry = home
        app.run_process(app.events[0])
    admin = Admin(fleet.running[0])

    status, tables = admin.status()["fleet"], admin.tables()
    everything = run([BINARY, "status", "--fleet", str(admin.address)])

    members = {member["address"]: member for member in status["members"]}
    assert (status["name"], status["member"]) == (
        fleet.name,
        str(fleet.peer_address(apps[0].entry)),
    )
    assert sorted(shard for each in members.values() for shard in each["shards"]) == [
        *range(SHARDS)
    ]
    for instance in fleet.running:
        member = members[str(fleet.peer_address(instance))]
        assert member["admin"] == str(Admin(instance).address)
        assert member["release"] in run([BINARY, "--version"])
        assert member["reachable"]
        assert member["address"] in tables
    assert [f"  {app.topic}  " in everything for app in apps] == [True] * 3
    assert not any(f"  {app.topic}  " in tables for app in apps[1:])
    assert FLEET_SECRET not in everything + admin.get("/status").text


def test_metrics(fleet):
    claims = fleet.total("fleet_claims_total")

    fleet.home_of("192.0.2.77")

    for instance in fleet.running:
        admin = Admin(instance)
        assert admin.metrics()("fleet_members") == 3
        assert admin.metrics()("fleet_shards") == SHARDS // 3
        assert admin.metrics()("fleet_late_batches_total") == 0
        assert not admin.degraded()
    assert fleet.total("fleet_claims_total") > claims
    promtool("check", "metrics", stdin=admin.get("/metrics").text)


@pytest.mark.parametrize("is_hidden", [True, False], ids=["hidden", "control"])
def test_a_balancer_that_hides_the_addresses_makes_one_shard_hot(lab, cluster, is_hidden):
    def write_from(number):
        with Connection(fleet.address, source=f"127.0.3.{number}") as connection:
            for index in range(100):
                api.send_produce(connection, topic, Batch([Record(b"%d:%d" % (number, index))]))
            assert not any(api.receive_produced(connection).error for _ in range(100))

    topic = cluster.create_topic()
    with Fleet(lab, size=2, proxy_protocol=not is_hidden) as fleet, ThreadPoolExecutor(4) as pool:
        list(pool.map(write_from, range(1, 31)))

        assert len(fleet.writers_of("rig")) == (1 if is_hidden else 2)
        assert fleet.total("fleet_hot_shard") == (2 if is_hidden else 0)
        admin = Admin(fleet.running[0])
        assert (admin.status()["fleet"]["hot_shard"] is not None) == is_hidden
        assert ("use the PROXY protocol" in admin.tables()) == is_hidden


# --- Strangers and other releases ---


def derive(fleet, secret, purpose):
    label = f"oncegate fleet {fleet.name}: {purpose}"
    return hmac.digest(secret.encode(), label.encode(), "sha256")


def instance_number(fleet, instance):
    """From its metadata in the group."""
    with Connection(fleet.lab.cluster.coordinator(fleet.topic).direct) as connection:
        answer = connection.call(Api.DESCRIBE_GROUPS, 0, Writer().count(1).string(fleet.topic))
    answer.raw(6)  # group count, error
    for _ in ("name", "state", "protocol type", "protocol"):
        answer.string()
    for _ in range(answer.count()):
        answer.string(), answer.string(), answer.string()
        info, _assignment = Reader(answer.blob()), answer.blob()
        _versions, number, host = info.raw(4), info.int64(), info.string()
        if host == instance.listen.host:
            return number
    raise AssertionError(f"{instance.listen} is no member")


def hello(source, home, version):
    """The first frame of a relayed connection, without its version."""
    address = ipaddress.ip_address(source).packed
    body = Writer().string("main").int32(-1).raw(address * 2).int32(1234).int64(0)
    body.string(None).string(None).int64(0).int8(False).int32(1).int64(home)
    return (body.int64(0).string("").string("").int16(0) if version > 1 else body).data


def relayed_write(app, version=1, oldest_reader=1):
    request = Writer().int16(Api.PRODUCE).int16(7).int32(1).string(app.topic)
    api.one_partition(request.string(None).int16(-1).int32(30_000), app.topic, 0)
    request.blob(Batch([Record(b"relayed")]).encode())
    body = hello(app.source, instance_number(app.fleet, app.entry), version)
    greeting = versioned(body, version, oldest_reader)
    return bytes(Writer().blob(greeting).blob(request.data).data)


def as_peer(fleet, home, secret, data):
    """Returns the home's first frames, or nothing if it hangs up."""
    key = derive(fleet, secret, "links")
    command = ["openssl", "s_client", "-quiet", "-tls1_3", "-psk_identity", "oncegate"]
    command += ["-psk", key.hex(), "-connect", str(fleet.peer_address(home))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as peer:
        try:
            with contextlib.suppress(BrokenPipeError):
                peer.stdin.write(data)
                peer.stdin.close()
            return peer.stdout.read(len(ACCEPTED) + 8)
        finally:
            peer.kill()


def test_a_peer_needs_the_secret_and_a_version_that_the_home_can_read(fleet):
    home = fleet.running[0]
    app = Visitor(fleet, fleet.source_at(home))
    refused = Admin(home).metrics()("fleet_refused_peers_total")

    with socket.create_connection(fleet.peer_address(home), PATIENCE) as plain:
        plain.sendall(relayed_write(app))
        with contextlib.suppress(ConnectionResetError), plain.makefile("rb") as answer:
            assert ACCEPTED not in answer.read()
    assert as_peer(fleet, home, FLEET_SECRET[::-1], relayed_write(app)) == b""
    too_new = relayed_write(app, version=4, oldest_reader=3)
    assert as_peer(fleet, home, FLEET_SECRET, too_new) == b""
    home.wait_for_log("needs version 3 of the fleet's protocol")
    wait_for("all three", lambda: Admin(home).metrics()("fleet_refused_peers_total") == refused + 3)
    assert app.stored == 0

    assert as_peer(fleet, home, FLEET_SECRET, relayed_write(app, version=3)).startswith(ACCEPTED)
    assert app.stored == 1


@pytest.mark.parametrize("oldest_reader", [1, 3], ids=["readable", "too new"])
def test_a_member_of_a_later_version_joins(fleet, oldest_reader):
    """It says that it drains, so that it gets no shards either way."""
    info = Writer().int64(1).string("127.0.1.99").int32(9400).int32(0).string("9.9.9")
    info.raw(derive(fleet, FLEET_SECRET, "members")[:8]).int64(0).int8(True)
    info.int32(SHARDS).int32(0).count(0)
    join = Writer().string(fleet.topic).int32(60_000).string("").string("oncegate").count(1)
    join.string("shards").blob(versioned(info.data, 3, oldest_reader))

    with Connection(fleet.lab.cluster.coordinator(fleet.topic).direct) as connection:
        answer = connection.call(Api.JOIN_GROUP, 0, join)
        api.check(answer.int16())
        generation, _, _, member = answer.int32(), *(answer.string() for _ in range(3))
        views = wait_for("its generation", lambda: views_of(fleet, generation))
        connection.call(Api.LEAVE_GROUP, 0, Writer().string(fleet.topic).string(member))

    for view in views:
        assert [each["release"] for each in view["members"]].count("9.9.9") == (oldest_reader == 1)
        assert sum(len(each["shards"]) for each in view["members"]) == SHARDS
    complaint = f'"{member}" of the fleet\'s group gets no shards: it needs version 3'
    assert any(complaint in each.log for each in fleet.running) == (oldest_reader == 3)


def views_of(fleet, generation):
    views = [fleet_status(each) for each in fleet.running]
    return views if all(view["generation"] == generation for view in views) else None


def test_malformed_records_in_the_topic_are_skipped_and_later_versions_are_read(fleet):
    def claim(producer_id=7):
        body = Writer().raw(bytes(16)).int64(1).int64(-1).int32(1).int64(producer_id)
        return body.int16(0).int16(256).int64(0).int8(False).data

    malformed = [
        None,
        b"",
        b"not a claim",
        versioned(claim())[:-3],
        versioned(claim(producer_id=-1)),
        versioned(claim(), version=4, oldest_reader=3),
    ]
    home, cluster = fleet.running[0], fleet.lab.cluster
    app = Visitor(fleet, fleet.source_at(home))
    batch = Batch([Record(value) for value in (*malformed, versioned(claim(), version=3))], "gzip")

    for shard in range(SHARDS):
        with api.connect_to_leader(cluster.direct, fleet.topic, shard) as leader:
            api.check(api.produce(leader, fleet.topic, batch, partition=shard).error)
    retry_through(app, *fleet.running[1:])

    assert app.stored == 1
    skipped = Admin(home).metrics()("fleet_malformed_records_total")
    assert skipped in (len(malformed), len(malformed) * SHARDS // 3)
    home.wait_for_log(f"error: .*{fleet.topic}.*does not begin with a version")


def test_instances_whose_settings_disagree_are_reported_until_a_reload_mends_that(fleet):
    def reporting():
        return ["fleet_settings_differ" in Admin(each).degraded() for each in fleet.running]

    odd, other, _ = fleet.running
    odd.config["topic orders"] = {"retry.match": "content"}
    assert reload(odd) == "the settings are reloaded"

    wait_for("all to report it", lambda: all(reporting()))
    differing = [m["address"] for m in fleet_status(other)["members"] if m["settings_differ"]]
    assert differing == [str(fleet.peer_address(odd))]
    other.wait_for_log(f"member {differing[0]} of the fleet has other settings")

    del odd.config["topic orders"]
    reload(odd)
    wait_for("none to report it", lambda: not any(reporting()))


def test_an_instance_with_another_secret_gets_no_shard_and_no_client(fleet):
    members = fleet.running
    stranger = fleet.new_instance({"fleet": {"secret": FLEET_SECRET[::-1]}})

    stranger.start(wait_for="another secret")
    try:
        for member in members:
            member.wait_for_log(f"member {fleet.peer_address(stranger)} .* has another secret")
        assert [Admin(each).metrics()("fleet_shards") for each in fleet.running] == [2, 2, 2, 0]
        assert Admin(stranger).get("/readyz").status == 503
        assert fleet.home_of("192.0.2.78") in members
    finally:
        stranger.stop()
