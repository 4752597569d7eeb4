"""Flags and the config file. None of this needs Kafka."""

import os
import re
import socket
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

from rig.net import unused_address
from rig.pki import KEY_PASSWORD, SECRET
from rig.process import run
from rig.proxy import BINARY

ROOT = Path(__file__).resolve().parents[2]
MANUAL = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")]
CLUSTER = "[cluster]\nbootstrap.servers = kafka:9092\n"
SAMPLE = (
    "[proxy]\nmemory.limit = 64MiB\nanswer.timeout = 90s\n"
    "[cluster]\nbootstrap.servers = a:1, [::1]:2\n"
    "[listener apps]\nlisten = 0.0.0.0:9092\nbroker.ports = 1001:9093, 1002:9094\n"
    "[topic clicks.*]\ndedup = observe\n"
)


def oncegate(*arguments, stdin=""):
    command = [BINARY, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)


@pytest.fixture
def check(tmp_path):
    def run_check(content, *flags):
        path = tmp_path / "gate.ini"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return oncegate("--config", path, "--check", *flags)

    return run_check


def test_check_prints_what_it_understood(check):
    printed = check(SAMPLE).stdout
    assert "answer.timeout = 90s\n" in printed
    assert "request.timeout = 10s\n" in printed
    assert "bootstrap.servers = a:1, [::1]:2\n" in printed
    assert "[listener apps]\nlisten = 0.0.0.0:9092\n" in printed
    assert check(printed).stdout == printed


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.replace("[proxy]\nmemory.limit", "[Proxy]\nMEMORY.LIMIT").replace("MiB", "mib"),
        SAMPLE.replace("\n", " \t\n  ").replace("[listener apps]", "[ listener   apps ]"),
        SAMPLE.replace(" = ", "=").rstrip(),
        SAMPLE.replace("\n", " ; a\xa0note\n#\xa0note\n\n"),
        SAMPLE.replace("64MiB", '"64 MiB"').replace("90s", "90000ms"),
    ],
    ids=["crlf", "bom", "case", "spaces", "tight", "comments", "spellings"],
)
def test_a_file_as_people_save_it_means_the_same(check, saved):
    assert check(saved).stdout == check(SAMPLE).stdout != ""


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("[proxy]\nmemory.limt = 1GiB", 2, 'the nearest is "memory.limit"'),
        ("[cluster]\nbrokers = a:1", 2, 'the nearest is "bootstrap.servers"'),
        ("[proxy]\n\nlisten = a:1", 3, "goes in [listener]"),
        ("[clustr]", 1, "the nearest is [cluster]"),
        ("[listener]", 1, "write [listener NAME]"),
        ("[proxy", 1, '"]" is missing'),
        ("[proxy]\n[proxy]", 2, "already on line 1"),
        ("threads = 1", 1, "before any [section]"),
        ("[proxy]\nthreads", 2, 'expected "key = value"'),
        ("[proxy]\nthreads =", 2, "the value is missing"),
        ("[proxy]\nthreads = 1\nthreads = 2", 3, "set twice"),
        ("[proxy]\nrequest.timeout = 10", 2, "not a duration"),
        ("[proxy]\nrequest.timeout = 1.5s", 2, "not a duration"),
        ("[proxy]\nmemory.limit = 256", 2, "not between 8MiB and"),
        ("[proxy]\nmemory.limit = 99999999999999999999GiB", 2, "not between"),
        ("[proxy]\nlog.level = loud", 2, "error, warning, info, debug"),
        ("[proxy]\nstate.dir = ${NO_SUCH_VARIABLE}", 2, "NO_SUCH_VARIABLE is not set"),
        ("[cluster]\nbootstrap.servers = kafka", 2, "not HOST:PORT"),
        ("[cluster]\nbootstrap.servers = PLAINTEXT://k:1", 2, "is a URL"),
        ("[cluster]\nbootstrap.servers = ::1:9092", 2, "in brackets"),
        ("[listener a]\nadvertised.host = 0.0.0.0", 2, "wildcard"),
        ("[listener a]\nadvertised.host = [::]", 2, "wildcard"),
        ("[listener a]\nbroker.ports = 1:5, 2:5", 2, "repeats"),
        ("[listener a]\nbroker.ports = 1-3:5, 4:7", 2, "repeats"),
        ("[listener a]\nbroker.ports = 3-1:5", 2, "broker.ports"),
        ("[listener a]\nbroker.ports = 1-3:65534", 2, "broker.ports"),
        ("[listener a]\nrouting = one", 2, "single"),
        (CLUSTER + "[listener a]\n[listener b]", 4, "the same"),
        (CLUSTER + "[listener a]\n[listener b]\nlisten = 0.0.0.0:19092", 4, "the same"),
        (CLUSTER + "[listener a]\nlisten = [::]:19092\n[listener b]", 5, "the same"),
        (CLUSTER + "[listener a]\nbroker.ports = 1:19092", 3, 'the port of "listen"'),
        (CLUSTER + "[listener a]\n[proxy]\nadmin.listen = 127.0.0.1:19092", 3, "admin.listen"),
        ("[proxy]\nstate.dir = " + "x" * 20_000, 2, "longer than"),
        ("[proxy]\nstate.dir = \xa0/var/lib/oncegate", 2, "byte 13 is a no-break space"),
        ("[topic a]\nmessage.id = header:id\xa0;\xa0note", 2, "no-break space"),
        ("[topic a\u200b]", 1, "invisible character"),
        (CLUSTER + "[topic a]\nmessage.id.window = 2h", 3, "no effect without message.id"),
        (CLUSTER.encode("utf-16"), 1, "save it as UTF-8"),
        (CLUSTER.replace("\n", "\r"), 1, "bare CR"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_file_gets_file_line_and_cause(check, content, line, cause):
    result = check(content)
    assert result.returncode == 2
    assert f"gate.ini:{line}: " in result.stderr
    assert cause in result.stderr


def group(name="a", outputs="out", producer="producer.client.id = app"):
    return f"[group {name}]\ncommit = transaction\noutputs = {outputs}\n{producer}\n"


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ("[group a]\noutputs = out", 'needs "commit"'),
        (
            "[group a-*]\ncommit = transaction\noutputs = out\nproducer.client.id = a-*",
            "put {group}, once and without wildcards",
        ),
        ("[group a]\ncommit = transaction\nlistener = apps", 'needs "outputs"'),
        (group(outputs="out, *"), "would sweep up every topic"),
        (group(outputs="?*"), "would sweep up every topic"),
        (group(producer=""), "set producer.client.id or listener"),
        (group(producer="producer.client.id = *"), "any app may have by default"),
        (group(producer="producer.client.id = rdkafka"), "any app may have by default"),
        (group(producer="producer.client.id = producer-*"), "any app may have by default"),
        (group(producer="listener = nowhere"), "there is no [listener nowhere]"),
        (group() + group("b"), 'could belong to group "a" or "b"'),
        (group(outputs="out-*") + group("b", "*-eu"), 'could belong to group "a" or "b"'),
        (group() + group("b", producer="listener = apps"), 'could belong to group "a" or "b"'),
        (group(producer="listener = apps"), None),
        (group() + group("b", producer="producer.client.id = other"), None),
        (group(outputs="a-*") + group("b", "b-*"), None),
    ],
)
def test_a_group_that_could_sweep_up_other_writes_is_refused(check, groups, cause):
    result = check(SAMPLE + groups)
    assert result.returncode == (2 if cause else 0), result.stderr
    assert (cause or "") in result.stderr


@pytest.mark.parametrize(
    ("earlier", "later", "is_hidden"),
    [
        ("*", "orders", True),
        ("orders.*", "orders.eu", True),
        ("orders.*", "orders.eu.*", True),
        ("*-eu", "orders-*-eu", True),
        ("log-?", "log-[0-9]", True),
        ("log-[a-z]*", "log-[b-d]x?", True),
        ("orders.eu", "orders.*", False),
        ("orders.*", "*.eu", False),
        ("log-?", "log-*", False),
        ("log-[0-9]", "log-?", False),
    ],
)
def test_a_topic_section_that_an_earlier_one_hides_gets_a_warning(check, earlier, later, is_hidden):
    result = check(f"{CLUSTER}[topic {earlier}]\n[topic {later}]\ndedup = observe")

    warning = f"gate.ini:4: [topic {later}] has no effect, since [topic {earlier}] on line 3"
    assert result.returncode == 0
    assert warning in result.stderr if is_hidden else result.stderr == ""


def listener(name, listen, ports=None):
    """Three lines."""
    mapping = f"broker.ports = {ports}" if ports else ""
    return f"[listener {name}]\nlisten = {listen}\n{mapping}\n"


A = listener("a", "127.0.0.1:9092")
LARGE = listener("a", "127.0.0.1:9092", "1001:9093, 1002:9094")
ADMIN = "[proxy]\nadmin.listen = 127.0.0.1:9094\n"


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (A + listener("b", "127.0.0.1:9094"), 6, r'9094 .*"listen" of .*b.*broker 1 of .*a\]'),
        (listener("b", "0.0.0.0:9094") + A, 6, r'9094 .*broker 1 of .*a.*"listen" of .*b\]'),
        (A + listener("b", "localhost:9092"), 6, r'9092 .*"listen" of .*b.*"listen" of .*a\]'),
        (A + ADMIN, 3, "9094 .*broker 1 of .* admin.listen"),
        (LARGE + ADMIN, 3, "9094 .*broker 1002 of .* admin.listen"),
        (LARGE + listener("b", "127.0.0.1:8000", "1001:9093"), 6, "9093 .*1001 .*b.* 1001 "),
        (LARGE + listener("b", "127.0.0.1:8091"), 6, r"9093 .*1001 .*b.*\+ N.* 1001 "),
        (listener("a", "127.0.0.1:9092", "1:9095"), 3, "9095 .*broker 2 .* broker 1 "),
        (A + listener("b", "127.0.0.1:9192"), None, None),
        (A + listener("b", "127.0.0.2:9093"), None, None),
        (listener("a", "0.0.0.0:9092") + listener("b", "[::1]:9092"), None, None),
        (listener("a", "127.0.0.1:9092", "1:9093, 2:9094, 3:9095"), None, None),
        (LARGE + listener("b", "127.0.0.1:9095", "1001:9096, 1002:9097"), None, None),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_ports_that_collide_get_a_warning(check, content, line, cause):
    result = check(CLUSTER + content)

    assert result.returncode == 0
    assert re.search(rf"gate.ini:{line}: port {cause}" if cause else r"\A\Z", result.stderr)


def test_long_lines_and_the_environment(check, monkeypatch):
    servers = ", ".join(f"kafka-{n}.example.com:9092" for n in range(100))
    monkeypatch.setenv("LAST", "last")
    printed = check(f"[cluster]\nbootstrap.servers = {servers}, ${{LAST}}:1").stdout
    assert f"{servers}, last:1\n" in printed


def test_flags_override_the_file(check):
    printed = check(SAMPLE, "--brokers", "b:2", "--listen=[::1]:7").stdout
    assert "bootstrap.servers = b:2\n" in printed
    assert "[listener apps]\nlisten = [::1]:7\n" in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give --brokers"),
        (["--brokers"], "--brokers needs a value"),
        (["--brokers", "a:1", "--colour"], "unknown flag --colour"),
        (["a:1"], "unexpected argument"),
        (["--brokers", "a:0"], "--brokers: "),
        (["--config", "/no/such/file"], "/no/such/file: No such file"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, cause):
    result = oncegate(*arguments)
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_port_in_use_exits_with_1(tmp_path):
    address = unused_address()
    with socket.create_server(address):
        flags = [f"--listen={address}", f"--brokers={unused_address()}", f"--state-dir={tmp_path}"]
        result = oncegate(*flags)
    assert result.returncode == 1
    assert f"cannot listen on {address}: Address already in use" in result.stderr


def test_version():
    assert re.fullmatch(r"oncegate \d+\.\d+\.\d+\n", oncegate("--version").stdout)


def reference(mode, page):
    """The generator lies in the binary's build tree or, for its copy, in the release one."""
    trees = [BINARY.resolve().parents[1], ROOT / "build/release"]
    program = next(path for tree in trees if (path := tree / "tools/reference").exists())
    return run([program, mode], stdin=page)


def test_the_generated_tables_are_not_stale():
    page = (ROOT / "docs/reference.md").read_text()
    emptied = re.sub(r"^\| `.*\n(?=(\|.*\n)*<!-- end)", "", page, flags=re.MULTILINE)

    assert emptied != page
    assert reference("markdown", emptied) == page, "run `make references` in a build tree"


def test_help_the_manual_and_the_man_page_have_the_same_keys():
    def keys(pattern, text):
        return re.findall(pattern, text, re.MULTILINE)

    helped = keys(r"^  ([a-z.]+) = ", oncegate("--help").stdout)
    assert "admin.listen" in helped
    settings = (ROOT / "docs/reference.md").read_text().partition("## Memory")[0]
    assert helped == keys(r"^\| `([a-z.]+)` \|", settings)
    assert helped == keys(r"^\*([a-z.]+)\* = ", reference("scdoc", "@KEYS@\n"))


def test_every_link_in_the_manual_resolves():
    def prose(page):
        return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)

    def anchors(page):
        headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    def resolves(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = [
        (page, link) for page in MANUAL for link in re.findall(r"]\((?!\w+:)(.*?)\)", prose(page))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not resolves(page, link)] == []


def test_every_example_passes_check(check, pki, tmp_path, monkeypatch):
    (tmp_path / "password").write_text(SECRET)
    (tmp_path / "fleet-secret").write_text(f"{FLEET_SECRET}\r\n")
    assert oncegate("add-user", tmp_path / "users", "app", stdin=SECRET).returncode == 0
    stand_ins = {
        "*ca.pem": pki.ca,
        "wildcard.pem": pki["wildcard.pem"],
        "*.pem": pki["server.pem"],
        "*.key": pki["server.key"],
        "*.crl": pki.crl,
        "*password": tmp_path / "password",
        "*.keytab": tmp_path / "keytab",
        "users": tmp_path / "users",
        "fleet-secret": tmp_path / "fleet-secret",
    }

    def stand_in(match):
        return next(str(path) for glob, path in stand_ins.items() if fnmatch(match[1], glob))

    pages = "".join(path.read_text() for path in MANUAL)
    sample = (ROOT / "conf/oncegate.ini").read_text()
    uncommented = re.sub(r"^; (?=[a-z.]+ = )", "", sample, flags=re.MULTILINE)
    for example in [*re.findall(r"```ini\n(.*?)```", pages, re.DOTALL), sample, uncommented]:
        for variable in re.findall(r"\$\{(\w+)}", example):
            monkeypatch.setenv(variable, "192.0.2.7" if variable == "POD_IP" else SECRET)
        result = check(re.sub(r"/etc/oncegate/(\S+)", stand_in, example), "--brokers=kafka:9092")
        assert result.returncode == 0, result.stderr
        assert "gate.ini:" not in result.stderr
        assert not pki.leaks(result.stdout)


FLEET_SECRET = SECRET.ljust(32, "!")
FLEET = f"{CLUSTER}[fleet]\nlisten = 127.0.0.1:9400\n"
SECRET_LINE = f"secret = {FLEET_SECRET}\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FLEET + SECRET_LINE, None),
        (FLEET, r"gate.ini:3: \[fleet\] needs either secret or secret.file"),
        (f"{FLEET}{SECRET_LINE}secret.file = /dev/null", "needs either secret or secret.file"),
        (f"{FLEET}secret = {FLEET_SECRET[:31]}", "it has fewer than 32 characters"),
        (f"{FLEET}secret.file = /dev/null", "the first line of /dev/null is empty"),
        (f"{CLUSTER}[fleet]\n{SECRET_LINE}", "needs listen"),
        (FLEET.replace("127.0.0.1:9400", "0.0.0.0:9400") + SECRET_LINE, "needs advertised.host"),
        (FLEET.replace("9400", "19092") + SECRET_LINE + "[listener a]", "the same address"),
        (FLEET.replace("9400", "19092") + SECRET_LINE, "the same address"),
        (f"{FLEET}{SECRET_LINE}name = a/b", "a fleet's name has up to 100 letters"),
        (f"{FLEET}{SECRET_LINE}[proxy]\njournal = true", "a fleet has no journal"),
        (f"{FLEET}{SECRET_LINE}[topic a]\nmessage.id = key", "set message.id.scope = cluster"),
        (f"{FLEET}{SECRET_LINE}[topic a]\nmessage.id = key\nmessage.id.scope = instance", None),
        (f"{CLUSTER}[topic a]\nmessage.id.scope = instance", "no effect without message.id"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_fleet_that_cannot_work_is_refused(check, content, cause):
    result = check(content)

    assert result.returncode == (2 if cause else 0), result.stderr
    assert re.search(cause or "^$", result.stderr)
    assert SECRET not in result.stdout + result.stderr


# --- Security. Nothing here listens, since --check exits first. ---

LOGIN = (
    f"{CLUSTER}security.protocol = SASL_PLAINTEXT\nsasl.mechanism = PLAIN\n"
    f"sasl.username = gate\nsasl.password = {SECRET}\n"
)
NOGROUP = 65534
CERTIFIED = f"{CLUSTER}security.protocol = SSL\nssl.certificate.location = PKI/client.pem\n"
OPEN = "[listener a]\nlisten = 0.0.0.0:9092\n"
TLS = "security.protocol = SSL\nssl.certificate.location = PKI/server.pem\n"
SASL = "security.protocol = SASL_PLAINTEXT\n"
LOCKED = f"{CLUSTER}{OPEN}{TLS}ssl.key.location = PKI/server-encrypted.key\n"
OAUTH = f"{CLUSTER}{SASL}sasl.mechanism = OAUTHBEARER\n"
TOKEN_FILE = "sasl.oauthbearer.token.file = a\n"
BEARERS = "sasl.enabled.mechanisms = OAUTHBEARER"
NAMED = OPEN + TLS + "ssl.client.auth = required\nssl.ca.location = PKI/ca.crt\n"
LENDS = "would lend its Kafka credentials to anyone who can reach it; set allow"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LOGIN + OPEN, LENDS),
        (CERTIFIED + OPEN, LENDS),
        (LOGIN + OPEN + TLS, LENDS),
        (LOGIN + "[listener a]\nlisten = gate.example.com:9092", LENDS),
        (LOGIN + "[listener a]\nproxy.protocol = v2\nproxy.protocol.from = ::1", LENDS),
        (LOGIN, None),
        (CLUSTER + OPEN, None),
        (LOGIN + OPEN + "allow = 192.0.2.0/24", None),
        (LOGIN + OPEN + SASL + "sasl.passthrough = true", None),
        (LOGIN + OPEN + TLS + "ssl.client.auth = required\nssl.ca.location = PKI/ca.crt", None),
        (CLUSTER + OPEN + "proxy.protocol = v2", "proxy.protocol.from go together"),
        (CLUSTER + "sasl.username = gate", "has no effect unless security.protocol"),
        (CLUSTER + OPEN + TLS + "ssl.ca.location = PKI/ca.crt", "without ssl.client.auth"),
        (CLUSTER + OPEN + SASL, "needs either sasl.users.file or sasl.passthrough"),
        (CLUSTER + OPEN + SASL + "sasl.passthrough = true", "needs SASL on the listener and to"),
        (LOGIN.replace("= PLAIN", "= NTLM"), '"NTLM" is not one of PLAIN, SCRAM'),
        (LOGIN.replace("= PLAIN", "= GSSAPI"), "sasl.username has no effect with sasl.mechanism"),
        (f"{CLUSTER}{SASL}sasl.mechanism = gssapi", "needs sasl.kerberos.principal and"),
        (OAUTH, "OAUTHBEARER needs one of"),
        (f"{OAUTH}{TOKEN_FILE}sasl.oauthbearer.token.command = b", "OAUTHBEARER needs one of"),
        (f"{OAUTH}{TOKEN_FILE}sasl.oauthbearer.client.id = b", "have no effect without .*url"),
        (f"{OAUTH}{TOKEN_FILE}sasl.oauthbearer.extensions = a=1,b", "a list of NAME=VALUE"),
        (f"{OAUTH}{TOKEN_FILE}sasl.oauthbearer.extensions = auth=1", "a list of NAME=VALUE"),
        (f"{OAUTH}sasl.oauthbearer.token.endpoint.url = file:///a", "must begin with https://"),
        (f"{OAUTH}sasl.oauthbearer.token.endpoint.url = https://a", "needs sasl.oauthbearer.cl"),
        (f"{OAUTH}sasl.oauthbearer.token.endpoint.url = http://a:{SECRET}@b", "must not hold"),
        (f"{OAUTH}sasl.oauthbearer.token.command = sign {SECRET}", None),
        (OAUTH + TOKEN_FILE + OPEN, LENDS),
        (LOGIN + OPEN + SASL + "sasl.users.file = a\n" + BEARERS, "needs sasl.passthrough"),
        (LOGIN + "[user a]\ncluster.sasl.username = b", r"gate.ini:\d+: a \[user] needs a list"),
        (LOGIN + NAMED + "[user a]\ncluster.sasl.password = b", "needs a login of its own"),
        (LOGIN + NAMED + "[user a]\nlistener = b", "needs a listener of that name"),
        (LOGIN + NAMED + "[user a b]", "must be one word"),
        (LOGIN + NAMED + "[User CN=a b,O=c ]\r\nCluster.SASL.Username = b", None),
        (LOGIN + "[listener a]\nuser.required = true", "user.required needs"),
        (CLUSTER + OPEN + "deny.apis = Admin, deletetopics", None),
        (CLUSTER + OPEN + "deny.apis = DeleteTopic", '"DeleteTopic" is neither admin nor'),
        (CLUSTER + OPEN + "deny.apis = Metadata", "no client can do without Metadata"),
        (CERTIFIED + "ssl.key.location = PKI/server.key", "does not match the certificate"),
        (CERTIFIED + "ssl.ca.location = PKI/none", "cannot read .*none: No such file"),
        (CERTIFIED + "ssl.ca.location = PKI/ca.key", "does not hold certificates in PEM"),
        (LOCKED, "is encrypted, and ssl.key.password is not set"),
        (f"{LOCKED}ssl.key.password = {SECRET}", "is encrypted, and ssl.key.password is wrong"),
        (f"{LOCKED}ssl.key.password = {KEY_PASSWORD}", None),
        (f"{CLUSTER}sasl.password {SECRET}==", 'gate.ini:3: expected "key = value"'),
        (f"{CLUSTER}sasl.password = '{SECRET} #1'", "the quote is not closed"),
        (f"{CLUSTER}sasl.password = an${{{SECRET}}}", "names no variable that is set"),
        (f"{CLUSTER}sasl.pasword = {SECRET}", 'the nearest is "sasl.password"'),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_settings_that_are_unsafe_or_cannot_work_are_refused(check, pki, content, cause):
    result = check(content.replace("PKI", str(pki.folder)))

    assert result.returncode == (2 if cause else 0), result.stderr
    assert re.search(cause or "^$", result.stderr)
    assert not pki.leaks(result.stdout + result.stderr)


@pytest.mark.parametrize("flags", [["--check", "--connect"], []], ids=["check", "run"])
@pytest.mark.parametrize("has_secret", [True, False])
def test_a_process_with_a_secret_cannot_be_dumped(tmp_path, flags, has_secret):
    """The kernel gives the /proc files of such a process to root's user and group."""
    path, broker = tmp_path / "gate.ini", unused_address()
    path.write_text(f"[proxy]\njournal = false\n{LOGIN if has_secret else CLUSTER}")
    places = [f"--brokers={broker}", f"--listen={unused_address()}", f"--state-dir={tmp_path}"]
    group = os.getgid() or NOGROUP

    with (
        socket.create_server(broker) as silent,
        subprocess.Popen([BINARY, "--config", path, *places, *flags], group=group) as process,
    ):
        try:
            silent.settimeout(60)
            with silent.accept()[0]:
                owner = Path(f"/proc/{process.pid}/environ").stat().st_gid
        finally:
            process.kill()

    assert (owner != group) == has_secret


def test_an_expired_certificate_of_its_own_gets_a_warning(check, pki):
    result = check(CERTIFIED.replace("PKI/client.pem", str(pki["expired.pem"])))

    assert "expired.pem has expired, so peers will refuse it; renew it" in result.stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-20], ":2: that is not a password hash"),
        (lambda text: f"{text}bob {SECRET}", ":3: that is not a password hash"),
        (lambda text: f"{text}\nbob", ":4: expected a name and its password hashes"),
        (lambda text: text * 2, ":4: the name is too long, or is there twice"),
        (lambda text: text.replace("format 1", "format 2"), ":1: the file is from a newer"),
    ],
)
def test_a_damaged_users_file_gets_file_and_line_and_is_left_alone(check, tmp_path, damage, cause):
    path = tmp_path / "users"
    oncegate("add-user", path, "app", stdin=SECRET)
    path.write_text(damaged := damage(path.read_text()))

    checked = check(f"{CLUSTER}{OPEN}{SASL}sasl.users.file = {path}")
    added = oncegate("add-user", path, "other", stdin=SECRET)

    assert (checked.returncode, added.returncode) == (2, 1)
    for result in (checked, added):
        assert f"{path}{cause}" in result.stderr
        assert SECRET not in result.stderr
    assert path.read_text() == damaged


@pytest.mark.parametrize(
    ("name", "password", "cause"),
    [
        ("two words", SECRET, "a name has 1 to 128 bytes"),
        ("x" * 129, SECRET, "a name has 1 to 128 bytes"),
        ("app", "", "no password was given"),
        ("app", "\n", "a password has 1 to 1000 bytes"),
        ("app", "x" * 1001, "a password has 1 to 1000 bytes"),
    ],
    ids=["blank", "long name", "no input", "empty password", "long password"],
)
def test_add_user_refuses_what_could_not_log_in(tmp_path, name, password, cause):
    result = oncegate("add-user", tmp_path / "users", name, stdin=password)

    assert result.returncode == 1
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_messages_and_alerts_of_the_troubleshooting_page_exist():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    code = "".join(path.read_text() for path in ROOT.glob("proxy/**/*.[ch]"))
    code = re.sub(r'"\s*"', "", code)
    messages = re.findall(r"^\| `([^`]+)` \|", page.partition("## Starting")[2], re.MULTILINE)
    pieces = {piece.strip() for message in messages for piece in message.split("…")}
    alerts = re.findall(r"alert: (\w+)", (ROOT / "conf/alerts.yml").read_text())

    assert len(pieces) > 50
    assert [piece for piece in pieces if piece not in code] == []
    assert set(re.findall(r"`(Oncegate\w+)`", page)) == set(alerts)
