"""Jars, compiled drivers and node modules: fetched on first use, and cached by their inputs."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from rig.process import Command, need, run

CLIENTS = Path(__file__).resolve().parents[1] / "clients"
EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oncegate"
NEWEST_KAFKA = "4.4.0"
REFERENCE_KAFKA = "3.9.2"

_DOWNLOAD_TIMEOUT = 900
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
# Short-lived JVMs on a small machine: start quickly rather than run fast.
_JVM_FLAGS = [
    *("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
]


def java(classpath: str, main_class: str, *flags: str, log_level: str = "warn") -> list[str]:
    need("javac")
    logging = f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}"
    return ["java", *_JVM_FLAGS, *flags, logging, "-cp", classpath, main_class]


def broker_classpath(version: str) -> str:
    return kafka_classpath(version, "kafka_2.13", "kafka-tools")


def connect_classpath() -> str:
    """The newest worker, with the file connectors of an older release."""
    worker = kafka_classpath(NEWEST_KAFKA, "connect-runtime", "kafka-clients")
    return f"{worker}:{kafka_classpath(REFERENCE_KAFKA, 'connect-file')}"


def kafka_classpath(version: str, *artifacts: str) -> str:
    """The class path of these org.apache.kafka artifacts and of all that they depend on."""
    coordinates = [("org.apache.kafka", artifact, version) for artifact in artifacts]
    pom = _pom([*coordinates, ("org.slf4j", "slf4j-simple", "1.7.36")])

    def fetch(folder: Path) -> None:
        (folder / "pom.xml").write_text(pom)
        options = ["-DoutputDirectory=.", "-DexcludeArtifactIds=slf4j-reload4j,slf4j-log4j12"]
        command = ["mvn", "-q", "-B", _COPY_DEPENDENCIES, *options]
        need("javac")
        # Maven's local repository does not bear two at once.
        with _locked(CACHE / "maven"):
            run(command, cwd=folder, timeout=_DOWNLOAD_TIMEOUT)

    return f"{cached(f'{artifacts[0]}-{version}', pom.encode(), fetch)}/*"


def java_program(main_class: str, version: str = NEWEST_KAFKA) -> list[str]:
    """The command for a program in clients/java, on the given version of the client jar.

    Those in per-jar make calls whose signatures have changed, so they are built for each jar.
    """
    shared, per_jar = CLIENTS / "java", CLIENTS / "java/per-jar"
    is_per_jar = (per_jar / f"{main_class}.java").exists()
    sources, target = (per_jar, version) if is_per_jar else (shared, NEWEST_KAFKA)

    def compile_all(folder: Path) -> None:
        paths: Command = ["-cp", client_classpath(target), "-sourcepath", shared, "-d", folder]
        run(["javac", *paths, *sources.glob("*.java")])

    inputs = _contents(shared) + _contents(per_jar)
    classes = cached(f"{sources.name}-drivers-{target}", inputs, compile_all)
    return java(f"{classes}:{client_classpath(version)}", main_class)


def c_program(name: str) -> list[str]:
    """It uses the system's librdkafka, as the proxy does."""
    source = CLIENTS / "c" / f"{name}.c"

    def build(folder: Path) -> None:
        flags = run(["pkg-config", "--cflags", "--libs", "rdkafka"]).split()
        run(["cc", "-O2", "-o", folder / name, source, *flags])

    return [str(cached(f"c-{name}", source.read_bytes(), build) / name)]


def c_library(name: str) -> Path:
    """For LD_PRELOAD."""
    source = CLIENTS / "c" / f"{name}.c"

    def build(folder: Path) -> None:
        run(["cc", "-O2", "-shared", "-fPIC", "-o", folder / f"{name}.so", source])

    return cached(f"c-{name}", source.read_bytes(), build) / f"{name}.so"


def go_program() -> list[str]:
    sources = CLIENTS / "go"

    def build(folder: Path) -> None:
        command = ["go", "build", "-buildvcs=false", "-o", str(folder / "driver")]
        run(command, cwd=sources, timeout=_DOWNLOAD_TIMEOUT)

    return [str(cached("go-drivers", _contents(sources), build) / "driver")]


def node_program(script: str) -> list[str]:
    need("node")
    return ["env", f"NODE_PATH={node_modules()}", "node", str(CLIENTS / "node" / script)]


def node_modules() -> Path:
    manifest = CLIENTS / "node" / "package.json"

    def install(folder: Path) -> None:
        shutil.copy(manifest, folder)
        command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
        run(command, cwd=folder, timeout=_DOWNLOAD_TIMEOUT)
        # snappy is native code. Build it with this Node's own headers, and download nothing.
        prefix = Path(run(["node", "-p", "process.execPath"]).strip()).parents[1]
        settings = [f"npm_config_nodedir={prefix}", "npm_config_build_from_source=true", "JOBS=max"]
        run(["env", *settings, "npm", "rebuild", "snappy"], cwd=folder, timeout=_DOWNLOAD_TIMEOUT)

    return cached("node-modules", manifest.read_bytes(), install) / "node_modules"


def python_program(script: str) -> list[str]:
    return [sys.executable, str(CLIENTS / "python" / script)]


def example_program(name: str, script: str) -> list[str]:
    """It runs on the packages of its own requirements.txt."""
    requirements = EXAMPLES / name / "requirements.txt"

    def install(folder: Path) -> None:
        options: Command = ["--target", folder, "--requirement", requirements]
        run([sys.executable, "-m", "pip", "install", *options], timeout=_DOWNLOAD_TIMEOUT)

    packages = cached(name, requirements.read_bytes() + sys.version.encode(), install)
    return ["env", f"PYTHONPATH={packages}", sys.executable, "-S", str(EXAMPLES / name / script)]


def nginx_program(script: str) -> list[str]:
    root = unpacked("nginx", "libnginx-mod-http-ndk", "libnginx-mod-http-lua", "lua-nginx-kafka")
    return [str(CLIENTS / "lua/run-in-nginx"), str(root), str(CLIENTS / "lua" / script)]


def rsyslog_root() -> Path:
    return unpacked("rsyslog", "rsyslog-kafka")


def unpacked(*packages: str) -> Path:
    """A root with these Debian packages in it. Installing them would start their servers."""

    def unpack(folder: Path) -> None:
        (folder / "partial").mkdir()
        command = ["apt-get", "install", "--download-only", "--reinstall", "-y", *packages]
        options = [f"-oDir::Cache::Archives={folder}", "-oDebug::NoLocking=true"]
        run([*command, "--no-install-recommends", *options], timeout=_DOWNLOAD_TIMEOUT)
        for package in folder.glob("*.deb"):
            run(["dpkg", "--extract", package, folder])

    return cached(packages[0], " ".join(packages).encode(), unpack)


def client_classpath(version: str) -> str:
    return kafka_classpath(version, "kafka-streams" if version == NEWEST_KAFKA else "kafka-clients")


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with Path(f"{path}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, inputs: bytes, fill: Callable[[Path], None]) -> Path:
    folder = CACHE / f"{name}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    with _locked(folder):
        if not (folder / "complete").exists():
            print(f"==> installing {name} into {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / "complete").touch()
    return folder


def _contents(folder: Path) -> bytes:
    return b"".join(path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file())


def _pom(coordinates: list[tuple[str, str, str]]) -> str:
    identity = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    dependencies = "".join(f"<dependency>{identity(*each)}</dependency>" for each in coordinates)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{identity('oncegate', 'rig', '1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
