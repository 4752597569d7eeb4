"""The proxy as a user gets it: from the Debian package, the tarball or a clone of HEAD."""

import contextlib
import os
import shlex
import shutil
import tempfile
import textwrap
from pathlib import Path

import pytest

from rig import faults
from rig.lab import Lab
from rig.process import run
from rig.producer import Workload
from rig.proxy import BINARY, LISTENER
from rig.relay import Fault

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD_TIMEOUT = 1500
MAKE = ["make", f"-j{os.cpu_count()}"]
NOBODY = 65534
USER = os.getuid() or NOBODY
AS_USER = [] if os.getuid() else f"setpriv --reuid={USER} --regid={USER} --clear-groups".split()


def build(folder, *commands):
    for command in commands:
        run(command, cwd=folder, timeout=BUILD_TIMEOUT)


def clone(folder):
    run(["git", "clone", "--quiet", CHECKOUT, folder])
    return folder


def install_from_source(source, prefix):
    build(source, ["./configure", f"--prefix={prefix}"], MAKE, [*MAKE, "install"])


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="oncegate-") as name:
        yield Path(name)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """What `./dev package` makes, which includes `make check` and lintian."""
    folder = tmp_path_factory.mktemp("released")
    with scratch() as source:
        build(clone(source), ["./dev", "package"])
        for product in (source / "build/package").glob("oncegate[-_][0-9]*"):
            shutil.copy(product, folder)
    return folder


@pytest.fixture
def root():
    """Unlike pytest's folders, an ordinary user can enter this one."""
    with scratch() as folder:
        folder.chmod(0o755)
        yield folder


@pytest.fixture(params=["deb", "tarball", "clone"])
def prefix(request, root):
    """An installation whose sources are gone."""
    with scratch() as source:
        if request.param == "deb":
            [package] = request.getfixturevalue("released").glob("*.deb")
            run(["dpkg", "--extract", package, root])
        elif request.param == "tarball":
            [tarball] = request.getfixturevalue("released").glob("*.tar.gz")
            run(["tar", "--extract", "--strip-components=1", "--file", tarball], cwd=source)
            install_from_source(source, root / "usr")
        else:
            build(clone(source), ["autoreconf", "--install"])
            install_from_source(source, root / "usr")
    return root / "usr"


@pytest.mark.long
@pytest.mark.timeout(2 * BUILD_TIMEOUT)
def test_an_ordinary_user_gets_each_record_once(prefix, root, cluster, monkeypatch, measured):
    program, launcher = prefix / "bin/oncegate", root / "launch"
    launcher.write_text(f'#!/bin/sh\ncd /\nexec {shlex.join([*AS_USER, str(program)])} "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setattr("rig.proxy.BINARY", launcher)

    run([launcher, "--config", prefix / "share/doc/oncegate/examples/oncegate.ini", "--check"])
    assert [len(list(prefix.glob(f"share/man/man{n}/oncegate.*"))) for n in (5, 8)] == [1, 1]
    assert (prefix / "share/doc/oncegate/docs/operations.md").exists()
    assert (prefix / "share/doc/oncegate/docs/internals/formats.md").exists()
    assert len(list(root.glob("**/lib/systemd/system/oncegate.*"))) == 2

    with Lab(cluster, root) as lab:
        proxy = lab.proxy(relayed=True, start=False)
        observer = lab.proxy({LISTENER: {"dedup": "observe"}}, relayed=True, start=False)
        for each in (proxy, observer):
            os.chown(each.config_path.parent, USER, -1)
            each.start()
        assert Path(f"/proc/{proxy.pid}/exe").readlink() == program
        assert proxy.journal_path.stat().st_uid == USER

        proxied, observed, direct = (
            lab.producer("librdkafka", bootstrap, Workload(count=3000), held=True)
            for bootstrap in (proxy.address, observer.address, cluster.relayed)
        )
        faults.lose_an_answer(cluster.relay, Fault.DROP_AND_CLOSE, [proxied, direct], share=0.3)
        faults.lose_an_answer_to_clients(proxy, Fault.DROP_AND_RESET, [proxied], share=0.3)
        faults.lose_an_answer_to_clients(observer, Fault.DROP_AND_RESET, [observed], share=0.3)
        faults.kill_before_the_answer(cluster, proxy, [proxied], share=0.3)

        verdicts = [lab.verdict(producer) for producer in (proxied, observed, direct)]
        for label, verdict in zip(("proxied", "observed", "direct"), verdicts, strict=True):
            measured(label, verdict)
        assert verdicts[0].is_exactly_once
        assert verdicts[1].duplicated > 0
        assert verdicts[2].duplicated > 0


@pytest.mark.long
@pytest.mark.timeout(2 * BUILD_TIMEOUT)
def test_the_tarball_passes_distcheck():
    with scratch() as source:
        distcheck = [*MAKE, "distcheck", "DISTCHECK_CONFIGURE_FLAGS=CFLAGS=-O0"]
        build(clone(source), ["autoreconf", "--install"], ["./configure"], distcheck)

        [tarball] = source.glob("oncegate-*.tar.gz")
        packed = {name.partition("/")[2] for name in run(["tar", "-tf", tarball]).splitlines()}
        committed = run(["git", "ls-files"], cwd=source).splitlines()
        assert [name for name in committed if name[0] != "." and name not in packed] == []


@pytest.mark.parametrize("example", ["sidecar.yaml", "fleet.yaml"])
def test_the_settings_of_a_kubernetes_example_pass_the_check(tmp_path, monkeypatch, example):
    pod = {"POD_IP": "192.0.2.7", "POD_NAMESPACE": "default", "FLEET_SECRET": "s" * 32}
    for name, value in pod.items():
        monkeypatch.setenv(name, value)
    config_map = (CHECKOUT / "packaging" / example).read_text().partition("\n---\n")[0]
    settings = tmp_path / "oncegate.ini"
    settings.write_text(textwrap.dedent(config_map.partition("oncegate.ini: |\n")[2]))

    assert "admin.listen = 0.0.0.0:19404" in run([BINARY, "--config", settings, "--check"])
