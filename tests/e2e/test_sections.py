"""Globs of groups, and groups and listeners that come, change and go by a reload."""

import contextlib
import socket

import pytest

from rig import api
from rig.admin import Admin, promtool, reload, watched
from rig.api import Error
from rig.copier import paused
from rig.fleet import Fleet
from rig.net import release_ports, reserve_ports, unused_address
from rig.pipeline import Outcome, Pipeline
from rig.records import Batch, Record
from rig.relay import Fault
from rig.secured import overrides
from rig.sender import Sender
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer

COUNT = 10
RELOADED = "the settings are reloaded"


def fed(cluster, name, **options):
    pipeline = Pipeline(cluster, name, **options)
    pipeline.feed(COUNT)
    return pipeline


def joined(lab, proxy, pipeline):
    app = lab.member(proxy.address, pipeline)
    app.join()
    return app


def change(proxy, sections):
    """None removes a section."""
    merged = proxy.config | sections
    proxy.config = {name: dict(keys) for name, keys in merged.items() if keys is not None}
    return reload(proxy)


def without(pipeline):
    return {f"group {pipeline.group}": None}


# --- Globs ---


@pytest.mark.parametrize(
    ("outputs", "producer"), [("to-glob-*", "to-{group}"), ("to-{group}", "to-glob-*")]
)
def test_each_group_of_a_glob_has_its_own_transaction_and_labels(lab, cluster, outputs, producer):
    pipelines = committer, leaver, exempt = [fed(cluster, "to-glob") for _ in range(3)]
    for pipeline in pipelines:
        pipeline.group = pipeline.output.removeprefix("to-")
    glob = {"outputs": outputs, "producer.client.id": producer, "rewind.quiet": "0s"}
    sections = {"group glob-*": {"commit": "transaction", **glob}}
    proxy = lab.proxy(watched(sections | {f"group {exempt.group}": {"commit": "plain"}}))
    apps = {pipeline: joined(lab, proxy, pipeline) for pipeline in pipelines}
    for app in apps.values():
        app.copy()

    apps[leaver].leave()
    assert len(leaver.settled_outputs().aborted) == COUNT
    assert apps[committer].commit() == Error.NONE

    assert len(committer.settled_outputs().committed) == COUNT
    assert len(exempt.outputs().plain) == COUNT
    admin = Admin(proxy)
    listed = cluster.tool(
        "org.apache.kafka.tools.TransactionsCommand", f"--bootstrap-server={cluster.direct}", "list"
    )
    for pipeline, outcome in ((committer, "committed"), (leaver, "aborted")):
        assert f"oncegate-{pipeline.group}-127.0.0.1" in listed
        assert admin.metrics()("transactions_total", group=pipeline.group, outcome=outcome) == 1
    assert admin.metrics().nonzero("gates", "group") == {committer.group: 1, leaver.group: 1}
    promtool("check", "metrics", stdin=admin.get("/metrics").text)


def test_a_globs_names_and_labels_are_capped(lab):
    def beat(connection, group):
        connection.call(Api.HEARTBEAT, 0, Writer().string(group).int32(1).string("member"))

    proxy = lab.proxy(watched({"group *": {"commit": "delay"}}))
    with Connection(proxy.address) as bystander, Connection(proxy.address) as connection:
        with pytest.raises(ConnectionError):
            beat(connection, "x" * 256)
        for number in range(505):
            beat(bystander, f'"odd" [name] {number}')

    assert "has a NUL or over 255 bytes" in proxy.log
    links = Admin(proxy).metrics().nonzero("gates", "group")
    assert (len(links), links["(other)"]) == (501, 5)


# --- Groups ---


def kill_between_flush_and_commit(copier):
    with paused([copier], COUNT):
        copier.restart()


def test_the_first_group_comes_without_disturbing_anyone(lab, cluster, measured):
    """A producer that moved to another worker would have its repeat written again."""
    proxy = lab.proxy(
        watched({"proxy": {"threads": 8}, "topic bystanders-*": {"retry.match": "content"}})
    )
    topic = cluster.create_topic("bystanders")
    bystanders = [lab.keep(Connection(proxy.address, f"bystander-{n}")) for n in range(8)]

    def write_again():
        for number, connection in enumerate(bystanders):
            batch = Batch([Record(b"%d" % number)])
            assert api.produce(connection, topic, batch).offset == number

    write_again()
    reader = lab.consumer("librdkafka", proxy.address, topic)
    pipelines = linked, control = fed(cluster, "linked"), fed(cluster, "control")
    copiers = [lab.copier("librdkafka", proxy.address, pipeline) for pipeline in pipelines]
    for pipeline in pipelines:
        pipeline.wait_until_committed()
    reader.wait_for("the records", lambda: len(reader.values) == len(bystanders))

    assert change(proxy, linked.config()) == RELOADED
    wait_for("the link", lambda: Admin(proxy).status()["gates"])
    for copier in copiers:
        kill_between_flush_and_commit(copier)

    write_again()
    api.check(api.produce(bystanders[0], topic, Batch([Record(b"later")])).error)
    reader.wait_for("a later record", lambda: b"later" in reader.values)
    assert len(reader.values) == len(bystanders) + 1
    measured("linked", linked.outcome())
    measured("control", control.outcome())
    assert linked.outcome() == Outcome(2 * COUNT, lost=0, duplicated=0, aborted=COUNT)
    assert control.outcome().duplicated == COUNT


def test_the_first_group_comes_to_a_fleet(lab, cluster):
    pipeline, sender = fed(cluster, "fleet"), Sender(cluster)
    with Fleet(lab, size=2) as fleet, contextlib.ExitStack() as stack:
        bystanders = [
            stack.enter_context(fleet.connect(each, "192.0.2.1")) for each in fleet.running
        ]
        assert [api.metadata_on(each, sender.topic) for each in bystanders]

        for instance in fleet.running:
            assert change(instance, pipeline.config()) == RELOADED
        fleet.settle()
        copier = lab.copier("librdkafka", fleet.address, pipeline)
        pipeline.wait_until_committed()
        kill_between_flush_and_commit(copier)

        assert pipeline.outcome() == Outcome(2 * COUNT, lost=0, duplicated=0, aborted=COUNT)
        assert [each.write(sender.topic).offset for each in bystanders] == [0, 1]
        copier.kill()


@pytest.mark.parametrize("becomes", ["nothing", "delay"])
def test_a_section_ends_only_after_its_transaction(lab, cluster, becomes):
    pipeline, other = fed(cluster, "ending"), fed(cluster, "other")
    proxy = lab.proxy(pipeline.config() | other.config())
    app, bystander = joined(lab, proxy, pipeline), joined(lab, proxy, other)
    bystander.copy()
    records = app.poll()
    api.check(app.write(records[:4]).error)

    after = without(pipeline) if becomes == "nothing" else pipeline.holding("delay", "1h")
    assert change(proxy, after) == RELOADED
    api.check(app.write(records[4:]).error)
    assert len(pipeline.outputs().open) == COUNT
    assert app.commit() == Error.NONE
    proxy.wait_for_log(f'group "{pipeline.group}".*the link ends')

    pipeline.feed(COUNT)
    app.copy()
    assert app.commit() == bystander.heartbeat() == bystander.commit() == Error.NONE
    outputs = pipeline.settled_outputs()
    assert (len(outputs.committed), len(outputs.plain)) == (COUNT, COUNT)
    assert pipeline.committed == (2 * COUNT if becomes == "nothing" else COUNT)
    assert other.outcome() == Outcome(COUNT, lost=0, duplicated=0, aborted=0)


@pytest.mark.parametrize(("how", "lost"), [("reload", 0), ("restart", COUNT)])
def test_a_removed_section_still_makes_its_app_rewind(lab, cluster, how, lost):
    """The app keeps its position through a rebalance. A restart forgets the abort: the control."""
    pipeline = fed(cluster, "aborted")
    proxy = lab.proxy(pipeline.config())
    app = joined(lab, proxy, pipeline)
    app.copy()
    app.join(rejoin=True)
    app.position = COUNT
    assert len(pipeline.settled_outputs().aborted) == COUNT

    assert change(proxy, without(pipeline)) == RELOADED
    if how == "restart":
        proxy.restart()
        app.connect()
    if app.commit() == Error.ILLEGAL_GENERATION:
        app.join()
        app.copy()
        assert app.commit() == Error.NONE
        proxy.wait_for_log("the link ends")

    assert pipeline.outcome().lost == lost


def test_held_commits_follow_a_new_delay_and_end_with_their_section(lab, cluster):
    pipeline = fed(cluster, "held")
    proxy = lab.proxy(pipeline.holding("delay", "1h"))
    app = joined(lab, proxy, pipeline)
    app.copy()
    assert app.commit() == Error.NONE

    assert change(proxy, pipeline.holding("delay", "100ms")) == RELOADED
    wait_for("the release", lambda: app.heartbeat() == Error.NONE and pipeline.committed == COUNT)

    assert change(proxy, without(pipeline)) == RELOADED
    proxy.wait_for_log("the link ends")
    pipeline.feed(COUNT)
    app.copy()
    assert app.commit() == Error.NONE
    assert pipeline.committed == 2 * COUNT


# --- Listeners ---


@pytest.fixture
def second():
    """An address with room for the brokers' ports."""
    ports = reserve_ports()
    yield unused_address()._replace(port=ports[0])
    release_ports(ports)


def test_a_listener_comes_changes_and_goes(lab, cluster, second):
    proxy, sender = lab.proxy(watched()), Sender(cluster)
    bystander = lab.keep(sender.connect(proxy.address))

    with socket.create_server(second):
        refusal = change(proxy, {"listener second": {"listen": second}})
    assert f"cannot listen on {second}" in refusal
    assert reload(proxy) == RELOADED
    leader = api.metadata(second, sender.topic).leader(sender.topic)
    assert leader.port > second.port

    with sender.connect(leader) as earlier:
        sender.send(earlier, Record(b"first"))
        api.check(api.receive_produced(earlier).error)
        changed = {"listen": second, "isolation.level": "read_committed"}
        assert change(proxy, {"listener second": changed}) == RELOADED
        wait_for("its close", earlier.is_closed_by_peer)

    with sender.unconfirmed(leader, Record(b"open")) as last:
        assert change(proxy, {"listener second": None}) == RELOADED
        with pytest.raises(ConnectionRefusedError):
            sender.connect(leader)
        cluster.relay.heal()
        assert api.receive_produced(last).offset == 1
        wait_for("its close", last.is_closed_by_peer)

    sender.send(bystander, Record(b"undisturbed"))
    assert api.receive_produced(bystander).offset == 2
    assert [each["name"] for each in Admin(proxy).status()["listeners"]] == ["main"]


def test_a_principal_comes_and_goes_with_its_listener(secured, second):
    """Only bob's ACL keeps him out of the other topic."""
    proxy, cluster = secured.gate(config=watched()), secured.cluster
    admin, own, other = Admin(proxy), Sender(cluster, "bob"), Sender(cluster)
    bystander = secured.keep(other.connect(proxy.address))
    bob = {"listen": second, **overrides(secured.login("bob"))}

    wrong = bob | {"cluster.sasl.password": "a typing error"}
    assert change(proxy, {"listener bob": wrong}) == RELOADED
    proxy.wait_for_log("cannot reach Kafka as bob")
    assert admin.get("/readyz").status == 200
    assert admin.metrics().nonzero("cluster_reachable", "listener") == {"main": 1}

    for offset in (0, 2):
        assert change(proxy, {"listener bob": bob}) == RELOADED
        assert own.produce(second, Record(b"allowed %d" % offset)).offset == offset
        assert other.produce(second, Record(b"not allowed")).error == 29
        with own.connect(second) as last:
            stalls = cluster.relay.faults(Fault.STALL_REQUESTS, own.topic)
            with cluster.relay.stall_requests(own.topic, Api.PRODUCE):
                own.send(last, Record(b"needs a new login %d" % offset))
                cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, own.topic, stalls + 1)
                assert change(proxy, {"listener bob": None}) == reload(proxy) == RELOADED
                cluster.relay.cut()
            assert api.receive_produced(last).offset == offset + 1

    other.send(bystander, Record(b"undisturbed"))
    assert api.receive_produced(bystander).offset == 0


def test_a_new_listener_for_another_cluster_stops_nothing(lab, cluster, secured_cluster, second):
    proxy = lab.proxy()
    stray = {"listen": second, "cluster.bootstrap.servers": secured_cluster.direct}

    assert change(proxy, {"listener stray": stray}) == RELOADED

    proxy.wait_for_log("cannot reach Kafka.*it belongs to another cluster")
    assert Sender(cluster).produce(proxy.address, Record(b"served")).error == Error.NONE
