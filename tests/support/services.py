"""Real servers on loopback, from Maven Central's jars. Neo4j is GPL, so it is only ever fetched for tests."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import free_port, listens, until

ARTIFACTS = {"kafka": "org.apache.kafka:kafka_2.13:4.0.0", "neo4j": "org.neo4j:neo4j:5.26.0"}
DASK = [sys.executable, "-P", "-m", "dask"]
JARS = Path(os.environ.get("BLACKBOX_JARS", Path.home() / ".cache" / "blackbox-jars"))


def java(name):
    """The start of a command line that has the service's jars."""
    if not (shutil.which("java") and shutil.which("mvn")):
        pytest.skip(f"{name} needs Java 17 and Maven")
    folder = JARS / ARTIFACTS[name].replace(":", "-")
    if not (folder / "fetched").exists():
        folder.mkdir(parents=True, exist_ok=True)
        named = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
        wanted = f"<dependencies><dependency>{named(*ARTIFACTS[name].split(':'))}</dependency></dependencies>"
        (folder / "pom.xml").write_text(
            f"<project><modelVersion>4.0.0</modelVersion>{named('t', 't', 1)}{wanted}</project>"
        )
        subprocess.run(
            ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=lib"], cwd=folder, check=True
        )
        (folder / "fetched").touch()
    return ["java", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true", "-cp", f"{folder}/lib/*"]


class Server:
    def __init__(self, command, port, log):
        self.command, self.port, self.log = command, port, log
        self.address = f"127.0.0.1:{port}"

    def start(self):
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd=self.log.parent)
        until(
            lambda: (
                listens(self.port) or (self.process.poll() is not None and pytest.fail(self.log.read_text()[-3000:]))
            ),
            120,
        )
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    close = kill


def neo4j(folder):
    port = free_port()
    settings = {
        "server.default_listen_address": "127.0.0.1",
        "server.bolt.enabled": "true",
        "server.bolt.listen_address": f"127.0.0.1:{port}",
        "server.http.enabled": "false",
        "server.memory.pagecache.size": "32m",
        "dbms.security.auth_enabled": "false",
        "dbms.usage_report.enabled": "false",
    }
    (folder / "neo4j.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    command = [*java("neo4j"), "org.neo4j.server.CommunityEntryPoint", f"--home-dir={folder}", f"--config-dir={folder}"]
    return contextlib.closing(Server(command, port, folder / "log").start())


def kafka(folder):
    port, controller = free_port(), free_port()
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "controller.listener.names": "CONTROLLER",
        "log.dirs": folder / "data",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 500,
        "auto.create.topics.enable": "false",
    }
    (path := folder / "server.properties").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    form = [*java("kafka"), "kafka.tools.StorageTool", "format", "-t", "YmxhY2tib3gtdGVzdHMxMg", "-c", path]
    subprocess.run(form, check=True, capture_output=True)
    return contextlib.closing(Server([*java("kafka"), "kafka.Kafka", path], port, folder / "log").start())


class Cluster:
    """A Dask scheduler, and workers that each have a folder of their own."""

    def __init__(self, folder):
        port, self.folder, self.workers = free_port(), folder, []
        command = [*DASK, "scheduler", "--host", "127.0.0.1", "--port", str(port), "--no-dashboard"]
        self.scheduler = Server([*command, "--dashboard-address", "127.0.0.1:0"], port, folder / "log").start()
        self.address = f"tcp://{self.scheduler.address}"

    def hire(self, *folders, env):
        for folder in folders:
            command = [*DASK, "worker", self.address, "--host", "127.0.0.1", "--no-dashboard", "--no-nanny"]
            command += ["--nthreads", "2", "--dashboard-address", "127.0.0.1:0"]
            own = os.environ | env | {"BLACKBOX_DIR": str(folder / "unused")}
            with open(self.folder / "log", "a") as log:
                self.workers.append(subprocess.Popen(command, cwd=folder, env=own, stdout=log, stderr=log))
        until(lambda: (self.folder / "log").read_text().count("Registered to") == len(self.workers))

    def close(self):
        for process in self.workers:
            process.kill()
            process.wait()
        self.scheduler.kill()
