"""The admin port's page, as a browser shows it."""

import http.server
import re
import threading

import pytest

from rig import api, browser, old_api
from rig.admin import Admin, watched
from rig.fleet import Fleet
from rig.net import LOOPBACK, Address
from rig.records import Batch, Record
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer

# Short, since the inventory cuts names. Each would set the title, and one would ask for a file.
CLIENT_ID = "<script>document.title=1</script>"
GROUP = "'\"><img src=b onerror=document.title=2>&lt;"
LIBRARY = "<svg onload=document.title=3>"
ACTIVE = {"script", "img", "iframe", "object", "embed", "form", "base"}


def greet(connection, library, version="1.0"):
    hello = Writer(flexible=True).string(library).string(version).tags()
    connection.call(Api.API_VERSIONS, 3, hello)


def write(connection, topic, values):
    api.check(api.produce(connection, topic, Batch([Record(value) for value in values])).error)


def events(count):
    return [b"event %d" % number for number in range(count)]


def row_with(table, text):
    (row,) = (row for row in table.rows() if any(text in cell for cell in row))
    return row


def assert_is_inert(page):
    elements = list(page.document.descendants())
    assert not {element.tag for element in elements} & ACTIVE
    assert not [name for each in elements for name in each.attributes if name.startswith("on")]
    assert page.requests == [page.url]


def test_the_page_shows_verdicts_members_and_absorbed_duplicates(lab, cluster):
    plain, guarded = cluster.create_topic("plain"), cluster.create_topic("guarded")
    fleet = lab.keep(Fleet(lab, {f"topic {guarded}": {"retry.match": "content"}}, size=2))
    home = fleet.instances[0]
    source, admin = fleet.source_at(home), Admin(home)
    before = browser.load(admin.address, lab.folder).document

    for client_id, library in (("billing", "librdkafka"), ("clicks", "sarama")):
        with fleet.connect(home, source, client_id) as client:
            greet(client, library)
            write(client, plain, [client_id.encode() + event for event in events(200)])
    with fleet.connect(home, source, "repeater") as client:
        write(client, guarded, events(37))
        write(client, guarded, events(37))
    assert lab.log(guarded).values == events(37)

    def load_when_counted():
        page = browser.load(admin.address, lab.folder)
        return page.document.one("#absorbed-total").text != "0" and page

    assert before.one("#absorbed-total").text == "0"
    page = wait_for("the duplicates to show", load_when_counted)
    apps, members = page.document.one("table#apps"), page.document.one("table#members")
    assert "protected" in row_with(apps, "billing")
    assert "may duplicate" in row_with(apps, "clicks")
    assert len(members.rows()) == len(fleet.instances)
    for instance in fleet.instances:
        assert row_with(members, str(fleet.peer_address(instance)))
    assert page.document.one("#absorbed-total").text == "37"
    bars = page.document.one("svg#absorbed").all("rect")
    (bar,) = (bar for bar in bars if re.search(r": 37\b", bar.one("title").text))
    assert len(bars) == 60
    assert all(
        float(each.attributes["height"]) < float(bar.attributes["height"])
        for each in bars
        if each is not bar
    )
    assert_is_inert(page)


def test_what_clients_call_themselves_stays_text(lab, cluster):
    proxy, topic = lab.proxy(watched()), cluster.create_topic()
    admin = Admin(proxy)
    title = browser.load(admin.address, lab.folder).title

    cluster.coordinator(GROUP)
    with Connection(api.coordinator(proxy.address, GROUP), CLIENT_ID) as client:
        greet(client, LIBRARY)
        write(client, topic, events(200))
        api.check(old_api.commit_offset(client, 1, GROUP, topic, 1))
    page = browser.load(admin.address, lab.folder)

    shown = page.document.one("table#apps").text
    assert [name for name in (CLIENT_ID, GROUP, LIBRARY) if name not in shown] == []
    assert page.title == title
    assert_is_inert(page)


@pytest.mark.parametrize(
    ("markup", "title", "files"),
    [(CLIENT_ID, "1", set()), (GROUP, "2", {"b"}), (LIBRARY, "3", set())],
    ids=["client-id", "group", "library"],
)
def test_the_same_names_would_act_on_a_careless_page(tmp_path, markup, title, files):
    class Careless(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f"<title>0</title><link rel=icon href=data:,><p>{markup}".encode())

    with http.server.ThreadingHTTPServer((LOOPBACK, 0), Careless) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page = browser.load(Address(*server.server_address), tmp_path)
        finally:
            server.shutdown()

    assert page.title == title
    assert {url.removeprefix(page.url) for url in page.requests} == {"", *files}


def test_the_page_is_read_only(lab):
    admin = Admin(lab.proxy(watched()))

    assert admin.get("/").status == 200
    assert admin.get("/", "POST").status in (405, 501)
    assert admin.get("/", "POST", "dedup=observe").status >= 400
