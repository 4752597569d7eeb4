"""What the proxy learns about its clients, what `oncegate advise` makes of it, and observe."""

import copy
import itertools
import json
import random
import subprocess
import time
from dataclasses import replace

import pytest

from rig import api, faults, old_api
from rig.admin import Admin, reload, watched
from rig.clients import CLIENTS
from rig.fleet import Fleet
from rig.net import unused_address
from rig.pipeline import Pipeline
from rig.process import run
from rig.producer import Workload
from rig.proxy import BINARY, LISTENER, render_ini
from rig.records import Batch, Record, fine_timestamp, now_ms
from rig.relay import Fault
from rig.transformer import Habits
from rig.wait import PATIENCE, wait_for
from rig.wire import Connection

ENOUGH = 1000
# The proxy takes such a batch for one of sarama's, whose retries get new timestamps.
LIKE_SARAMA = {"sequence": 0}
OWN_PRODUCER_ID = 2**40
_numbers = itertools.count()


def start(lab, config=None, **options):
    proxy = lab.proxy(watched(config), **options)
    return proxy, Admin(proxy)


def app_of(admin, client_id, group=None):
    apps = admin.advice()["apps"]
    (found,) = (app for app in apps if (app["client_id"], app["group"]) == (client_id, group))
    return found


def evidence(app):
    return " ".join(app["evidence"])


def keys_of(lines):
    return dict(line.split(" = ") for line in lines if " = " in line)


def paste(proxy, lines):
    """Puts one advised section first, in place of its namesake, and reloads."""
    name = lines[0].strip("[]")
    proxy.config = {name: keys_of(lines)} | {n: k for n, k in proxy.config.items() if n != name}
    others = render_ini({n: keys for n, keys in proxy.config.items() if n != name})
    assert reload(proxy, "\n".join([*lines, others])) == "the settings are reloaded"
    run([BINARY, "--check", "--config", proxy.config_path])


def events(count, *, with_id=False):
    numbers = [b"%d" % next(_numbers) for _ in range(count)]
    headers = [((b"id", number),) * with_id + ((b"kind", b"order"),) for number in numbers]
    return [Record(n, b"shop", h, fine_timestamp()) for n, h in zip(numbers, headers, strict=True)]


def restamped(records):
    time.sleep(0.003)
    return [replace(record, timestamp=fine_timestamp()) for record in records]


def send(proxy, topic, client_id, *batches, like=LIKE_SARAMA):
    """On a connection of its own."""
    with api.connect_to_leader(proxy.address, topic, client_id=client_id) as connection:
        for records in batches:
            api.check(api.produce(connection, topic, Batch(records, **like)).error)


def send_until_compared(proxy, topic, client_id):
    """Of a fast client the proxy compares only a sample."""

    def has_enough():
        send(proxy, topic, client_id, events(1), events(300))
        return Admin(proxy).client(client_id)["topics"][0]["compared"] >= ENOUGH

    wait_for("enough records", has_enough)


# --- What is learned of producers ---


def test_each_library_has_its_own_row_and_the_protection_that_it_really_gets(lab, cluster):
    proxy, admin = start(lab)
    workload = Workload(150)
    producers = [lab.producer(name, proxy.address, workload, client_id="app") for name in CLIENTS]
    for producer in producers:
        producer.finish()

    rows = {row["topics"][0]["topic"]: row for row in admin.status()["clients"] if row["topics"]}
    apps = {app["topics"][0]: app for app in admin.advice()["apps"]}
    seen = {
        each.client.name: (
            rows[each.topic]["library"],
            bool(rows[each.topic]["library_version"]),
            rows[each.topic]["protection"],
            apps[each.topic]["verdict"],
        )
        for each in producers
    }
    assert seen == {
        "librdkafka": ("confluent-kafka-python", True, ["timestamp"], "protected"),
        "java": ("apache-kafka-java", True, ["timestamp"], "protected"),
        "kafka-python": ("kafka-python", False, ["timestamp"], "protected"),
        "sarama": ("sarama", False, ["unacknowledged"], "may_duplicate"),
        "kafka-go": ("kafka-go", False, ["unacknowledged"], "may_duplicate"),
        "kafkajs": ("kafkajs", False, ["unacknowledged"], "may_duplicate"),
    }
    assert [row["records"] for row in admin.status()["clients"]] == [150] * len(CLIENTS)
    assert admin.advice()["config"] == []
    assert all(producer.topic in admin.tables() for producer in producers)


def test_the_duplicates_that_get_through_are_counted(lab):
    proxy, admin = start(lab, relayed=True)
    workload = Workload(600, rate=1000, keys=600)
    sarama = lab.producer("sarama", proxy.address, workload, held=True)

    faults.send_undisturbed([sarama], 0.5)
    faults.lose_an_answer_to_clients(proxy, Fault.DROP_AND_CLOSE, [sarama], 0.5)

    duplicated, row = lab.verdict(sarama).duplicated, admin.client(sarama.client_id)
    assert row["likely_duplicates"] == duplicated > 0
    assert row["topics"][0]["retry_timestamps"] == "renewed"
    assert f"About {duplicated} likely duplicates" in evidence(app_of(admin, sarama.client_id))


def test_timestamps_are_judged_by_what_the_client_does(lab, cluster):
    proxy, admin = start(lab)
    topic = cluster.create_topic()
    for client_id, again in (("renews", restamped), ("keeps", list)):
        tail = events(5)
        send(proxy, topic, client_id, events(200), tail, like={})
        send(proxy, topic, client_id, again(tail), like={})
    for client_id, timestamp in (("coarse", now_ms() // 1000 * 1000), ("made-up", 1001)):
        records = [replace(record, timestamp=timestamp) for record in events(200)]
        send(proxy, topic, client_id, records, like={})
    send(proxy, topic, "unknown", events(200), like={})

    seen = {
        row["client_id"]: (
            row["topics"][0]["retry_timestamps"],
            row["protection"],
            app_of(admin, row["client_id"])["verdict"],
        )
        for row in admin.status()["clients"]
        if row["topics"]
    }
    assert seen.pop("keeps")[:2] == ("kept", ["timestamp"])
    assert seen == {
        "renews": ("renewed", ["unacknowledged"], "may_duplicate"),
        "coarse": ("whole_seconds", ["unacknowledged"], "may_duplicate"),
        "made-up": ("unusable", ["unacknowledged"], "may_duplicate"),
        "unknown": (None, ["timestamp"], "unknown"),
    }


def test_no_payload_is_shown(lab, cluster):
    proxy, admin = start(lab)
    secret = Record(b"hush-value", b"hush-key", ((b"id", b"hush-header"),))
    send(proxy, cluster.create_topic(), "writer", [secret] * 5, [secret])

    assert admin.client("writer")["topics"][0]["repeats"] == 5
    assert not any("hush" in admin.get(route).text for route in ("/", "/status", "/advice"))


# --- Advice for producers ---


def test_content_is_advised_on_evidence_and_first_on_trial(lab, cluster):
    topic = cluster.create_topic()
    proxy, admin = start(lab, {f"topic {topic[:3]}*": {"message.id.stamp": "uuid"}})

    send(proxy, topic, "shop", events(10))
    early = app_of(admin, "shop")
    assert (early["verdict"], early["section"]) == ("may_duplicate", [])
    assert "Too little evidence to advise retry.match = content" in evidence(early)

    send_until_compared(proxy, topic, "shop")
    trial = app_of(admin, "shop")
    assert trial["section"][1].startswith(f"; above [topic {topic[:3]}*]")
    assert keys_of(trial["section"]) == {
        "retry.match": "content",
        "dedup": "observe",
        "message.id.stamp": "uuid",
    }
    assert "only retries had an earlier one's content" in evidence(trial)
    assert admin.client("shop")["topics"][0]["unique_ids"] == []

    paste(proxy, trial["section"])
    send(proxy, topic, "shop", events(1), tail := events(10))
    send(proxy, topic, "shop", restamped(tail))
    assert app_of(admin, "shop")["section"] == []

    send(proxy, topic, "shop", events(ENOUGH))
    final = app_of(admin, "shop")
    assert keys_of(final["section"]) == keys_of(trial["section"]) | {"dedup": "on"}
    assert "would have dropped 10, and only retries" in evidence(final)

    paste(proxy, final["section"])
    send(proxy, topic, "shop", events(1))
    assert app_of(admin, "shop")["verdict"] == "protected"
    assert admin.advice()["config"] == []


def test_content_is_never_advised_for_a_topic_on_which_any_client_repeats(lab, cluster):
    proxy, admin = start(lab)
    topic = cluster.create_topic()
    send_until_compared(proxy, topic, "shop")
    assert admin.advice()["config"]

    send(proxy, topic, "pulse", [Record(b"alive")], [Record(b"alive")])

    assert admin.advice()["config"] == []
    assert "its records repeat" in evidence(app_of(admin, "shop"))


def test_one_deliberate_repeat_among_many_records_fails_the_trial(lab, cluster):
    topic = cluster.create_topic()
    proxy, admin = start(lab, {f"topic {topic}": {"retry.match": "content", "dedup": "observe"}})
    batches = [events(5000) for _ in range(4)]

    send(proxy, topic, "shop", *batches, restamped(batches[-1][-1:]))

    assert admin.client("shop")["topics"][0]["compared"] < 20_000
    assert keys_of(admin.advice()["config"]) == {"retry.match": "timestamp", "dedup": "on"}


def test_a_job_that_runs_twice_gets_a_message_id_only_if_it_has_one(lab, cluster):
    proxy, admin = start(lab)
    topics = {name: cluster.create_topic() for name in ("with-id", "without")}
    for name, topic in topics.items():
        records = events(ENOUGH, with_id=name == "with-id")
        for _ in range(2):
            send(proxy, topic, name, restamped(records))

    assert admin.client("with-id")["topics"][0]["unique_ids"] == ["header:id"]
    assert app_of(admin, "without")["section"] == []
    trial = app_of(admin, "with-id")["section"]
    assert keys_of(trial) == {"message.id": "header:id", "dedup": "observe"}

    assert "needs a restart" in app_of(admin, "with-id")["promise"]
    proxy.config[trial[0].strip("[]")] = keys_of(trial)
    proxy.restart()
    send(proxy, topics["with-id"], "with-id", records := events(ENOUGH, with_id=True))
    assert keys_of(app_of(admin, "with-id")["section"])["dedup"] == "on"

    send(proxy, topics["with-id"], "with-id", [replace(records[0], value=b"another")])
    assert app_of(admin, "with-id")["section"] == []
    assert "has failed" in evidence(app_of(admin, "with-id"))


def test_processes_that_are_connected_together_do_not_retry_each_others_records(lab, cluster):
    proxy, admin = start(lab)
    topic = cluster.create_topic()
    first, second = (
        lab.keep(api.connect_to_leader(proxy.address, topic, client_id="pool")) for _ in range(2)
    )
    for connection in (first, second):
        api.check(api.produce(connection, topic, Batch(events(1), **LIKE_SARAMA)).error)
    time.sleep(1)
    same = events(1)
    for connection in (first, second):
        api.check(api.produce(connection, topic, Batch(restamped(same), **LIKE_SARAMA)).error)

    learned = admin.client("pool")["topics"][0]
    assert (learned["repeats"], learned["likely_duplicates"]) == (1, 0)


def test_a_trial_counts_only_for_the_id_that_it_has_tried(lab, cluster):
    topic = cluster.create_topic()
    section = {"message.id": "header:id", "dedup": "observe"}
    proxy, admin = start(lab, {f"topic {topic}": section})

    def try_out(source, count):
        proxy.config[f"topic {topic}"]["message.id"] = source
        assert reload(proxy) == "the settings are reloaded"
        assert admin.advice()["config"] == []
        send(proxy, topic, "shop", events(count, with_id=True))
        return app_of(admin, "shop")

    assert "dedup = on" in try_out("header:id", ENOUGH)["section"]
    assert "has failed" in evidence(try_out("key", ENOUGH))
    assert "had no message ID" in evidence(try_out("header:misspelt", ENOUGH))
    assert "dedup = on" in try_out("header:id", ENOUGH)["section"]


def test_a_known_id_with_the_same_value_is_not_enough_to_end_a_trial(lab, cluster):
    keys, pulses = cluster.create_topic(), cluster.create_topic()
    section = {"message.id": "header:id", "dedup": "observe"}
    proxy, admin = start(lab, {f"topic {keys}": section, f"topic {pulses}": section})
    records = events(ENOUGH, with_id=True)

    send(proxy, keys, "keys", records, [replace(records[0], key=b"another shop")])
    with api.connect_to_leader(proxy.address, pulses, client_id="pulses") as connection:
        own = {"producer_id": OWN_PRODUCER_ID, "epoch": 0}
        for sequence, batch in ((0, records), (ENOUGH, restamped(records[:1]))):
            api.check(api.produce(connection, pulses, Batch(batch, sequence=sequence, **own)).error)

    assert admin.advice()["config"] == []
    for client_id in ("keys", "pulses"):
        assert "cannot tell that all were replays" in evidence(app_of(admin, client_id))


def test_settings_that_lose_records_are_named(lab, cluster):
    pulses, things, twins, hasty = (cluster.create_topic() for _ in range(4))
    config = {
        f"topic {pulses}": {"retry.match": "content"},
        f"topic {things}": {"message.id": "key"},
    }
    proxy, admin = start(lab, config)

    send(proxy, pulses, "pulse", *[[Record(b"alive")]] * 20)
    send(proxy, things, "things", [Record(b"1", b"customer")], [Record(b"2", b"customer")])
    for _ in range(3):
        same = events(1)
        send(proxy, twins, "twins", same)
        send(proxy, twins, "twins", same)
    with api.connect_to_leader(proxy.address, hasty, client_id="hasty") as connection:
        api.send_produce(connection, hasty, Batch(events(1)), acks=0)
        api.check(api.produce(connection, hasty, Batch(events(1))).error)

    assert len(lab.log(pulses).values) == len(lab.log(things).values) == 1
    assert {
        a["client_id"]: (a["verdict"], keys_of(a["section"])) for a in admin.advice()["apps"]
    } == {
        "pulse": ("may_lose", {"retry.match": "timestamp"}),
        "things": ("may_lose", {}),
        "twins": ("may_lose", {"retry.match": "unacknowledged"}),
        "hasty": ("may_lose", {}),
    }


# --- Consumers ---


def copy_until(admin, member, is_done, *, commits_first=False, write=None):
    """Copies batches of many sizes, at no fixed period."""
    pipeline, sizes = member.pipeline, random.Random(1)

    def copy_some():
        for _ in range(10):
            pipeline.feed(sizes.randint(1, 60))
            records = member.poll()
            time.sleep(sizes.uniform(0.002, 0.02))
            if commits_first:
                api.check(member.commit())
            api.check((write or member.write)(records).error)
            if not commits_first:
                api.check(member.commit())
        app = app_of(admin, pipeline.input, pipeline.group)
        return app if is_done(app) else None

    return wait_for("a verdict", copy_some)


def joined(lab, bootstrap, pipeline):
    member = lab.member(bootstrap, pipeline)
    member.join()
    return member


def test_an_app_that_flushes_first_is_advised_a_transaction(lab, cluster):
    proxy, admin = start(lab, {"proxy": {"threads": 8}})
    pipeline = Pipeline(cluster, "flush")
    member = joined(lab, proxy.address, pipeline)
    assert app_of(admin, pipeline.input, pipeline.group)["verdict"] == "unknown"

    app = copy_until(admin, member, lambda app: "commit = transaction" in app["section"])

    assert app["verdict"] == "may_duplicate"
    assert app["topics"] == [pipeline.input]
    assert (
        keys_of(app["section"]).items()
        >= {
            "commit": "transaction",
            "outputs": pipeline.output,
            "producer.client.id": pipeline.output,
        }.items()
    )
    assert f"{pipeline.group} (flush)" in admin.tables()
    paste(proxy, app["section"])


def test_a_reader_is_not_given_the_producer_of_another_that_reads_the_same_topic(lab, cluster):
    proxy, admin = start(lab)
    pipeline = Pipeline(cluster, "shared")
    copying = copy.copy(pipeline)
    copying.group = f"{pipeline.group}-copier"
    sink, copier = (joined(lab, proxy.address, each) for each in (pipeline, copying))
    api.check(copier.commit())

    app = copy_until(admin, sink, lambda app: "after a flush" in evidence(app), write=copier.write)

    assert app["section"] == []
    assert "may be another consumer's" in evidence(app)


def test_a_topic_that_gets_a_record_now_and_then_is_no_output(lab, cluster):
    proxy, admin = start(lab)
    pipeline, orders = Pipeline(cluster, "side"), cluster.create_topic()
    send(proxy, orders, pipeline.output, events(3), like={})
    member = joined(lab, proxy.address, pipeline)

    app = copy_until(admin, member, lambda app: "commit = transaction" in app["section"])

    assert len(admin.client(pipeline.output)["topics"]) == 2
    assert keys_of(app["section"])["outputs"] == pipeline.output


def test_an_app_that_commits_first_is_advised_a_delay(lab, cluster):
    proxy, admin = start(lab)
    member = joined(lab, proxy.address, Pipeline(cluster, "ahead"))

    app = copy_until(admin, member, lambda app: app["section"], commits_first=True)

    assert (app["verdict"], keys_of(app["section"])["commit"]) == ("may_lose", "delay")
    paste(proxy, app["section"])


def test_an_app_that_holds_records_longer_than_its_delay_is_told(lab, cluster):
    pipeline = Pipeline(cluster, "slow")
    proxy, admin = start(lab, pipeline.holding("delay", "500ms"))
    member = joined(lab, proxy.address, pipeline)
    api.check(member.commit())

    pipeline.feed(10)
    member.copy()
    time.sleep(0.2)
    member.fetch()
    time.sleep(1)
    api.check(member.commit())

    app = app_of(admin, pipeline.input, pipeline.group)
    hold = admin.client(pipeline.input)["groups"][0]["hold_ms"]
    assert hold >= 1000
    assert app["verdict"] == "may_lose"
    assert keys_of(app["section"])["outputs"] == pipeline.output
    paste(proxy, app["section"])
    assert app_of(admin, pipeline.input, pipeline.group)["verdict"] == "may_duplicate"


def test_a_group_name_cannot_write_config(lab, cluster):
    proxy, admin = start(lab)
    pipeline = Pipeline(cluster, "odd")
    pipeline.group = "x]\n[topic *]\nretry.match = content\n[group \x1b[2J"
    member = joined(lab, proxy.address, pipeline)
    api.check(member.commit())

    advice, text = admin.advice(), run([BINARY, "advise", str(admin.address)])
    assert advice["config"] == []
    assert "no plain name" in evidence(advice["apps"][0])
    assert "\x1b" not in text
    assert "\n[topic" not in text


# --- commit = observe ---


def test_observe_changes_nothing(lab, cluster):
    pipeline = Pipeline(cluster, "observed")
    proxy, admin = start(lab, pipeline.holding("observe", "1m", trace_id="key"))
    member = joined(lab, proxy.address, pipeline)

    for _ in range(2):
        pipeline.feed(10)
        member.copy()
        api.check(member.commit())
        assert pipeline.committed == len(pipeline.inputs)

    assert len(pipeline.outputs().plain) == 20
    assert api.api_versions(proxy.address) == api.api_versions(lab.proxy().address)
    assert (admin.status()["gates"], admin.degraded()) == ([], set())
    with Connection(api.coordinator(proxy.address, pipeline.group), pipeline.input) as tool:
        member.leave()
        api.check(old_api.commit_offset(tool, 1, pipeline.group, pipeline.input, 3))
    assert pipeline.committed == 3
    assert "had no trace.id" in evidence(app_of(admin, pipeline.input, pipeline.group))


def contracts(app):
    return app["transaction_contract"], app["trace_contract"]


def test_observe_reports_an_app_that_keeps_both_contracts(lab, cluster):
    pipeline = Pipeline(cluster, "keeps", keyed=True)
    proxy, admin = start(lab, pipeline.holding("observe", "1m", trace_id="key"))
    member = joined(lab, proxy.address, pipeline)
    assert contracts(app_of(admin, pipeline.input, pipeline.group)) == ("unknown", "unknown")

    app = copy_until(admin, member, lambda app: contracts(app) == ("kept", "kept"))

    assert keys_of(app["section"])["commit"] == "transaction"
    paste(proxy, app["section"])


def test_observe_tells_real_apps_that_suit_trace_from_one_that_filters(lab, cluster):
    apps = {"librdkafka": Habits(), "java": Habits(), "filters": Habits(keep_every=2)}
    pipelines = {name: Pipeline(cluster, name, partitions=2, keyed=True) for name in apps}
    config = {}
    for pipeline in pipelines.values():
        config |= pipeline.holding("observe", "1m", trace_id="key")
    proxy, admin = start(lab, config)
    for name, habits in apps.items():
        library = "java" if name == "java" else "librdkafka"
        lab.transformer(proxy.address, pipelines[name], replace(habits, commit_ms=1000), library)
    wanted = {
        pipelines["librdkafka"].group: (("broken", "kept"), "trace"),
        pipelines["java"].group: (("broken", "kept"), "trace"),
        pipelines["filters"].group: (("broken", "broken"), "delay"),
    }

    def all_are_judged():
        for pipeline in pipelines.values():
            pipeline.feed(10)
        for app in admin.advice()["apps"]:
            verdict = contracts(app), keys_of(app["section"]).get("commit")
            assert app["transaction_contract"] != "kept"
            assert verdict[1] != "trace" or app["group"] != pipelines["filters"].group
            if wanted.get(app["group"]) == verdict:
                del wanted[app["group"]]
        return not wanted

    wait_for("three verdicts", all_are_judged, timeout=2 * PATIENCE)


def test_in_a_fleet_observe_brings_an_app_together_and_libraries_are_known_at_home(lab, cluster):
    pipeline = Pipeline(cluster, "spread", keyed=True)
    with Fleet(lab, pipeline.holding("observe", "1m", trace_id="key"), size=2) as fleet:
        lab.producer("librdkafka", fleet.address, Workload(150), client_id="named").finish()
        (home,) = (Admin(each) for each in fleet.running if Admin(each).advice()["apps"])
        member = joined(lab, fleet.address, pipeline)

        copy_until(home, member, lambda app: contracts(app) == ("kept", "kept"))

        assert home.client("named")["library"] == "confluent-kafka-python"
        for instance in fleet.running:
            text = run([BINARY, "advise", str(Admin(instance).address), "--fleet"])
            assert text.count('protected: "named"') == 1
        member.hang_up()


def test_a_fleet_gets_a_section_only_if_its_members_agree(lab, cluster):
    agreed, disputed = cluster.create_topic(), cluster.create_topic()
    trial = {"retry.match": "content", "dedup": "observe"}
    config = {f"topic {topic}": trial for topic in (agreed, disputed)}
    fleet = lab.keep(Fleet(lab, config | {LISTENER: {"routing": "single"}}, size=2))
    for home in fleet.running:
        with fleet.connect(home, fleet.source_at(home), "shop") as connection:
            for topic in (agreed, disputed):
                api.check(api.produce(connection, topic, Batch(sent := events(ENOUGH))).error)
            if home is fleet.running[1]:
                api.check(connection.write(disputed, *restamped(sent[-1:])).error)

    first = Admin(fleet.running[0])
    text = run([BINARY, "advise", str(first.address), "--fleet"])

    assert f"[topic {disputed}]" in first.advice()["config"]
    (block,) = text.split("; Config to paste\n")[1:]
    assert f"; [topic {disputed}] is left out" in block
    assert block.count(f"[topic {agreed}]\n") == block.count("dedup = on") == 1


# --- The command ---


def test_the_command_prints_verdicts_and_a_config_that_passes_the_check(lab, cluster, tmp_path):
    proxy, admin = start(lab)
    assert "no app has written" in run([BINARY, "advise", "--config", proxy.config_path])
    topic = cluster.create_topic()
    for client_id in ("first", "second"):
        send_until_compared(proxy, topic, client_id)

    text = run([BINARY, "advise", "--config", proxy.config_path])
    pasted = tmp_path / "pasted.ini"
    pasted.write_text(proxy.config_path.read_text() + text[text.index("; Config to paste") :])

    assert 'may duplicate: "first" at 127.0.0.1, probably sarama\n' in text
    assert "0 may lose, 2 may duplicate, 0 protected" in text
    assert "retry.match = content" in run([BINARY, "--check", "--config", pasted])
    as_json = json.loads(run([BINARY, "advise", str(admin.address), "--json"]))
    assert as_json["config"] == [f"[topic {topic}]", "retry.match = content", "dedup = observe"]


@pytest.mark.parametrize(
    ("argument", "status", "complaint"),
    [("--wrong", 2, "usage: oncegate advise"), (None, 1, "is the proxy running")],
)
def test_the_command_names_what_is_wrong(argument, status, complaint):
    command = [BINARY, "advise", argument or str(unused_address())]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    assert (result.returncode, result.stdout) == (status, "")
    assert complaint in result.stderr


def test_without_learning_there_is_no_verdict(lab, cluster):
    proxy, admin = start(lab, {"proxy": {"learn": "false"}})
    send(proxy, cluster.create_topic(), "shop", events(ENOUGH))

    assert app_of(admin, "shop")["verdict"] == "unknown"
    assert admin.client("shop")["protection"] == ["unacknowledged"]
    proxy.config["group any"] = {"commit": "observe"}
    assert "commit = observe needs learn = true" in reload(proxy)
