"""A fleet with TLS and SASL on both sides, before a broker with ACLs."""

import contextlib
import re
import subprocess

from rig import faults
from rig.admin import Admin
from rig.api import Error
from rig.fleet import Fleet, fleet_status
from rig.producer import Workload
from rig.proxy import BINARY, LISTENER
from rig.records import Record, fine_timestamp
from rig.secured import overrides
from rig.wait import PATIENCE


def settings(secured, **fleet):
    listener = secured.passthrough_listener() | overrides(secured.login())
    return {
        "proxy": {"log.level": "debug"},
        "cluster": secured.login(),
        LISTENER: listener,
        "fleet": {"session.timeout": "3s", **fleet},
    }


def log_in(secured, fleet, entry, user, client_id):
    """HAProxy takes the TLS to that instance."""
    with fleet.balancer.only(entry.listen.host):
        return secured.tls_guest(fleet.address, client_id).log_in(user)


def test_users_keep_their_own_rights_at_their_homes_and_through_a_takeover(secured, measured):
    """bob may write only his own topics, and "writer" may read none."""
    cluster = secured.cluster
    topics = {user: cluster.create_topic(user) for user in ("alice", "bob", "writer")}
    events = [Record(b"%d" % n, timestamp=fine_timestamp() + 2 * n) for n in range(2)]

    with Fleet(secured, settings(secured), size=2) as fleet:
        for entry in fleet.running:
            bob = log_in(secured, fleet, entry, "bob", "bob")
            assert bob.write(topics["bob"]).error == Error.NONE
            assert bob.write(topics["alice"]).error == Error.TOPIC_AUTHORIZATION_FAILED
        assert fleet.total("fleet_relayed_connections_total") == 1

        workload = Workload(count=2000, settings=secured.login("alice", "PLAIN"))
        producer = secured.producer("librdkafka", fleet.address, workload, held=True)
        faults.send_undisturbed([producer], 0.25)
        for user in ("alice", "writer"):
            guest = log_in(secured, fleet, fleet.running[0], user, user)
            assert [guest.write(topics[user], event).offset for event in events] == [0, 1]

        faults.destroy_before_the_answer(cluster, fleet.running, [producer], 0.25)
        fleet.start()

        def retry(user):
            return log_in(secured, fleet, fleet.running[1], user, user).write(
                topics[user], events[1]
            )

        assert retry("alice").offset == 1
        measured("librdkafka", verdict := secured.verdict(producer))
        assert verdict.is_exactly_once
        assert not any(Admin(each).degraded() for each in fleet.running)
        assert retry("writer").offset == 2
        assert "takeover_incomplete" in Admin(*fleet.writers_of("writer")).degraded()


def follow_advice(cluster, advice, script):
    tool = {"kafka-topics.sh": "TopicCommand", "kafka-acls.sh": "AclCommand"}[script]
    arguments = re.search(rf"{script} (.*)", advice)[1].replace("BROKER", str(cluster.direct))
    cluster.tool(f"org.apache.kafka.tools.{tool}", *arguments.split())


def test_the_printed_commands_give_a_fleet_its_topic_and_its_rights(secured):
    def check():
        command = [BINARY, "--config", instance.config_path, "--check", "--connect"]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    cluster = secured.cluster
    config = {
        "cluster": secured.login("nobody"),
        "fleet": {"name": "barred"},
        LISTENER: {"allow": "127.0.0.1"},
    }
    with contextlib.closing(Fleet(secured, config, size=1)) as fleet:
        (instance,) = fleet.instances
        instance.start(wait_for="to let the fleet use it: .*\n")
        assert Admin(instance).get("/readyz").status == 503
        assert fleet.topic in fleet_status(instance)["trouble"]

        refused = check()
        assert refused.returncode == 1
        for right in ("Read on the topic", "Write on the topic", "Read on the group"):
            assert f"lacks the ACL {right} {fleet.topic}" in refused.stderr
        for command in re.findall(r"kafka-\w+\.sh .*", instance.log):
            assert command in refused.stderr

        follow_advice(cluster, instance.log, "kafka-topics.sh")
        follow_advice(cluster, instance.log, "kafka-acls.sh")
        instance.wait_for_log(r"\bready$")

        allowed = check()
        assert allowed.returncode == 0, allowed.stderr
        assert "may read and write its topic, and join its group" in allowed.stdout
        assert fleet_status(instance)["shard_count"] == 48
    cluster.delete_topic(fleet.topic)
