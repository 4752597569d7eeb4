"""An instance hears nothing from Kafka, alone or with all others, or the fleet's topic refuses."""

import time

import pytest

from rig import api
from rig.admin import Admin
from rig.checker import judge
from rig.fleet import Fleet, fleet_status
from rig.producer import Workload
from rig.pulse import longest_pause
from rig.visitor import Visitor
from rig.wait import wait_for
from rig.wire import Api, Writer

BRISK = {"fleet": {"session.timeout": "3s"}}
CUT_OFF = "the fleet goes on without this instance"


def ask_for_metadata(connection):
    connection.send(Api.METADATA, 1, Writer().count(0))


def test_an_instance_that_alone_has_lost_kafka_sends_its_clients_away(lab):
    with Fleet(lab, BRISK, size=2) as fleet:
        cut, other = fleet.running
        own, relayed = (Visitor(fleet, fleet.source_at(home)) for home in (cut, other))

        with own.open() as writer, own.open() as asker, relayed.open() as through:
            own.write(writer, own.events[0])
            relayed.write(through, relayed.events[0])
            with fleet.cut_off_from_kafka(cut):
                ask_for_metadata(asker)
                cut.wait_for_log(CUT_OFF)

                assert Admin(cut).get("/readyz").status == 503
                assert asker.is_closed_by_peer()
                assert writer.is_closed_by_peer()
                with own.open() as newcomer:
                    assert newcomer.is_closed_by_peer()
                assert relayed.write(through, relayed.events[1]) == [1]
        fleet.settle()

        assert own.run_process(own.events[1]) == [1]


def test_a_stall_of_the_whole_cluster_closes_nothing(lab, cluster):
    with Fleet(lab, BRISK, size=2) as fleet:
        app = Visitor(fleet, fleet.source_at(fleet.running[0]))

        with app.open() as connection:
            app.write(connection, app.events[0])
            with cluster.relay.stall_requests():
                app.send(connection, app.events[1])
                wait_for(
                    "each instance to miss the coordinator",
                    lambda: all(fleet_status(each)["trouble"] for each in fleet.running),
                )
            fleet.settle()
            answer = api.receive_produced(connection)

        assert not any(CUT_OFF in each.log for each in fleet.running)
        assert answer.offset == 1


def test_a_topic_that_refuses_claims_shows_before_any_takeover(lab, cluster):
    topic = cluster.create_topic(
        "oncegate-fleet-compacted", partitions=2, configs={"cleanup.policy": "compact"}
    )
    config = {"fleet": {"name": topic.removeprefix("oncegate-fleet-")}}
    with Fleet(lab, config, size=1) as fleet:
        (instance,) = fleet.running

        instance.wait_for_log("refuses a claim with error")

        assert "fleet_unreachable" in Admin(instance).degraded()


@pytest.mark.long
def test_writes_resume_when_their_home_has_lost_kafka(lab, measured):
    with Fleet(lab, size=2) as fleet:
        home = fleet.home_of(fleet.address.host)
        with fleet.balancer.only(home.listen.host):
            producer = lab.producer("librdkafka", fleet.address, Workload(100_000, rate=100))
            producer.wait_for_reports(200)

        began = time.monotonic()
        with fleet.cut_off_from_kafka(home):
            home.wait_for_log(CUT_OFF)
            producer.wait_for_reports(producer.reported + 1000)
            producer.kill()

    measured("seconds without a write", f"{longest_pause(producer.reported_at, began):.1f}")
    assert judge(lab.log(producer.topic), producer).is_exactly_once
