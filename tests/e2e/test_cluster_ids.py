"""message.id.scope = cluster: an ID counts wherever it was written."""

import subprocess

import pytest

from rig import api
from rig.admin import Admin, reload, watched
from rig.ids import by_header, ids_in, with_ids
from rig.proxy import BINARY
from rig.records import Batch, Record
from rig.relay import Fault
from rig.sender import Sender
from rig.transactions import Transactor
from rig.wait import PATIENCE, wait_for
from rig.wire import Api, Connection

FOLLOWER = "oncegate"  # its client.id
on_each_scope = pytest.mark.parametrize("scope", ["cluster", "instance"])


def write(address, sender, *numbers):
    api.check(sender.produce(address, *with_ids(*numbers)).error)


def leader_of(cluster, sender):
    return cluster.leader(sender.topic).direct


@on_each_scope
def test_an_id_counts_across_instances_disks_and_writers(lab, cluster, scope):
    """The scope `instance` is the control. No write waits for another instance to notice."""
    sender = Sender(cluster)
    first, second = (lab.proxy(by_header(sender.topic, scope)) for _ in range(2))
    for number in range(0, 60, 3):
        write(first.address, sender, number)
        write(second.address, sender, number, number + 1)
        write(leader_of(cluster, sender), sender, number + 2)
        write(first.address, sender, number + 1, number + 2)
    first.destroy()
    first.start()
    write(first.address, sender, *range(61))

    stored = ids_in(lab, sender.topic)
    assert stored == list(range(61)) if scope == "cluster" else len(stored) == 181


def test_an_id_counts_on_any_partition(lab, cluster):
    topic = cluster.create_topic(partitions=3)
    proxy = lab.proxy(by_header("topic-*"))
    for partition, bootstrap in enumerate([cluster.direct, proxy.address, proxy.address]):
        with api.connect_to_leader(bootstrap, topic, partition) as leader:
            batch = Batch(with_ids(1, 10 + partition))
            api.check(api.produce(leader, topic, batch, partition=partition).error)

    assert sorted(ids_in(lab, topic)) == [1, 10, 11, 12]


def test_a_restart_reads_on_and_an_empty_index_is_rebuilt_before_any_write(lab, cluster):
    sender = Sender(cluster)
    write(leader_of(cluster, sender), sender, *range(1000))
    proxy = lab.proxy(watched(by_header(sender.topic)))
    admin = Admin(proxy)
    write(proxy.address, sender, 0)
    proxy.kill()
    write(leader_of(cluster, sender), sender, 1000)
    proxy.start()
    write(proxy.address, sender, *range(1001))
    assert admin.metrics()("message_ids_total", result="read") == 1

    proxy.destroy()
    stalls = cluster.relay.faults(Fault.STALL_ANSWERS, FOLLOWER)
    with cluster.relay.stall_answers(FOLLOWER, Api.FETCH):
        proxy.start()
        cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, FOLLOWER, stalls + 1)
        connection = lab.keep(sender.connect(proxy.address))
        sender.send(connection, *with_ids(*range(1002)))
        assert admin.get("/readyz") == (503, "the message IDs are being read\n")
    api.check(api.receive_produced(connection).error)

    assert ids_in(lab, sender.topic) == list(range(1002))
    wait_for("readiness", lambda: admin.get("/readyz").status == 200)
    assert not admin.degraded()


def test_only_committed_records_count_and_an_open_transaction_hides_nothing(lab, cluster):
    sender = Sender(cluster)
    proxy = lab.proxy(by_header(sender.topic, message_id="json:id"))

    def event(number):
        return b'{"id": %d}' % number

    def is_written(number):
        before = sender.stored
        api.check(sender.produce(proxy.address, Record(event(number))).error)
        return sender.stored > before

    Transactor(cluster, sender.topic, "committed").begin([event(1)]).commit()
    Transactor(cluster, sender.topic, "aborted").begin([event(2)]).abort()
    still_open = Transactor(cluster, sender.topic, "open").begin([event(3), event(4)])
    sender.produce(leader_of(cluster, sender), Record(event(5)))

    assert [is_written(number) for number in (1, 2, 3, 5)] == [False, True, True, False]
    proxy.kill()
    still_open.commit()
    proxy.start()
    assert not is_written(4)


@on_each_scope
def test_ids_die_with_their_topic_whoever_wrote_them(lab, cluster, scope):
    sender = Sender(cluster)
    proxy = lab.proxy(by_header(sender.topic, scope))
    for _ in range(2):
        write(proxy.address, sender, 1, 2)
        write(proxy.address, sender, 1, 2, 3)
        assert ids_in(lab, sender.topic) == [1, 2, 3]
        cluster.recreate_topic(sender.topic)


@pytest.mark.long
def test_a_truncated_log_takes_its_ids_with_it(lab, cluster):
    """The scope `instance` is the control, which absorbs the replay of the lost record."""
    leader, follower = cluster.running_brokers[1:]
    senders = [Sender(cluster) for _ in range(2)]
    for sender in senders:
        sender.topic = cluster.create_topic(
            replicas=[leader.id, follower.id], configs={"min.insync.replicas": 1}
        )
    proxy = lab.proxy(by_header(senders[0].topic) | by_header(senders[1].topic, "instance"))
    for sender in senders:
        write(proxy.address, sender, 1)
    follower.stop()
    for sender in senders:
        write(proxy.address, sender, 2)
        write(proxy.address, sender, 2)  # by now the proxy has read the first
    leader.stop()
    follower.launch()

    def elect(topic):
        with Connection(follower.direct) as connection:
            if cluster.metadata(topic).topics[topic][0].leader != follower.id:
                api.elect_unclean(connection, topic, 0)
                return False
        return True

    for sender in senders:
        cluster.retry("an unclean election", lambda sender=sender: elect(sender.topic))
        cluster.retry("a write", lambda s=sender: write(follower.direct, s, 3) or True)
    proxy.wait_for_log("has lost records, so the topic's message IDs are read again")
    for sender in senders:
        write(proxy.address, sender, 1, 2, 3)

    assert [ids_in(lab, sender.topic) for sender in senders] == [[1, 3, 2], [1, 3, 3]]


def test_a_log_that_cannot_be_read_holds_writes_up_only_for_a_while(lab, cluster):
    sender = Sender(cluster)
    proxy = lab.proxy(watched(by_header(sender.topic)))
    write(proxy.address, sender, 1)
    with cluster.relay.stall_answers(FOLLOWER, Api.FETCH):
        write(leader_of(cluster, sender), sender, 2)
        write(proxy.address, sender, 1, 2, 3)
        assert "ids_unread" in Admin(proxy).degraded()
    proxy.wait_for_log("is read to its end again")
    write(leader_of(cluster, sender), sender, 4)
    write(proxy.address, sender, 4)

    assert ids_in(lab, sender.topic) == [1, 2, 1, 2, 3, 4]
    assert Admin(proxy).metrics()("message_ids_total", result="unchecked") == 3


def test_without_the_right_to_read_it_is_degraded_and_not_stuck(secured):
    sender = Sender(secured.cluster)
    config = watched(by_header(sender.topic)) | {"cluster": secured.login("writer")}
    proxy = secured.gate(config=config)

    for _ in range(2):
        write(proxy.address, sender, 1)

    assert sender.stored == 1
    assert "ids_unread" in Admin(proxy).degraded()
    assert proxy.log.count("needs the ACL Read on that topic") == 1
    wait_for("readiness", lambda: Admin(proxy).get("/readyz").status == 200)
    command = [BINARY, "--config", proxy.config_path, "--check", "--connect"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    assert f"needs the ACL Read on the topic {sender.topic}" in result.stderr


def test_a_reload_changes_the_scope(lab, cluster):
    sender = Sender(cluster)
    proxy = lab.proxy(by_header(sender.topic, "instance"))
    write(leader_of(cluster, sender), sender, 1)
    proxy.config[f"topic {sender.topic}"]["message.id.scope"] = "cluster"
    assert reload(proxy) == "the settings are reloaded"

    write(proxy.address, sender, 1, 2)

    assert ids_in(lab, sender.topic) == [1, 2]


def test_a_replay_that_changes_instances_leaves_a_key_its_last_value(lab, cluster):
    sender = Sender(cluster)
    first, second = (lab.proxy(by_header(sender.topic)) for _ in range(2))
    row = [*with_ids(1, key=b"row"), Record(None, b"row"), *with_ids(2, key=b"row")]
    for proxy, records in [(first, row), (first, row[:2]), (second, row[2:])]:
        api.check(sender.produce(proxy.address, *records).error)

    assert lab.log(sender.topic).values[-2:] == [None, row[-1].value]
