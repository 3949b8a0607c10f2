"""What a live command can be started inside, so that ending it ends all that it started: a container or the sandbox."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blackbox.sandbox import bubblewrap
from blackbox.store import secrets
from blackbox.trace.errors import UsageError

RUNTIMES = ("docker", "podman", "runc")
SANDBOX = "sandbox"
LABEL = "blackbox.instance"
VARIABLE = "BLACKBOX_INSTANCE"


def container_name(body: dict[str, Any]) -> str:
    return f"blackbox-{body['instance']}"


@dataclass(frozen=True)
class Enclosure:
    # One of the runtimes, or `sandbox`.
    kind: str
    # For runc, a root folder. Without one it sees this machine's files.
    image: str | None = None

    @property
    def has_own_files(self) -> bool:
        return self.image is not None

    def require(self) -> None:
        if self.kind == SANDBOX:
            if why := bubblewrap.problem():
                raise UsageError(f"There is no sandbox here: {why}.")
        elif shutil.which(self.kind) is None:
            raise UsageError(f"There is no `{self.kind}` on the PATH.")
        elif self.kind != "runc" and not self.image:
            raise UsageError(f"--runtime {self.kind} needs --image.")
        elif self.kind == "runc" and self.image and not os.path.isdir(self.image):
            raise UsageError(f"For runc, --image is a root folder, and {self.image} is no folder.")

    @property
    def runtime(self) -> list[str] | None:
        """The command that manages its containers."""
        if self.kind != "runc":
            return None if self.kind == SANDBOX else [self.kind]
        return [
            shutil.which("runc") or "runc",
            "--root",
            os.path.join(tempfile.gettempdir(), f"blackbox-runc-{os.getuid()}"),
        ]

    @contextlib.contextmanager
    def around(
        self, argv: list[str], environment: dict[str, str], writable: list[str], store: Path, body: dict[str, Any]
    ) -> Iterator[list[str]]:
        """The command line. It starts in the first `writable` folder, has the network, and cannot write the store."""
        name, label, folder = container_name(body), body["instance"], writable[0]
        mounts = [(path, True) for path in dict.fromkeys(writable)] + [(str(store), False)]
        if self.kind == SANDBOX:
            line = [shutil.which("bwrap") or "bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
            for path, writes in [(tempfile.gettempdir(), True), *mounts]:
                line += ["--bind" if writes else "--ro-bind", path, path]
            yield [
                *line,
                "--unshare-pid",
                "--unshare-ipc",
                "--cap-drop",
                "ALL",
                "--die-with-parent",
                "--chdir",
                folder,
                "--",
                *argv,
            ]
        elif self.kind != "runc":
            # By name alone, so that no key is on the command line.
            passed = {
                *secrets.in_environment(environment),
                *(n for n in environment if n.startswith(("OPENAI_", "ANTHROPIC_"))),
            }
            line = [self.kind, "run", "--rm", "-i", "--network", "host", "--name", name, "--label", f"{LABEL}={label}"]
            line += [word for path, writes in mounts for word in ("-v", f"{path}:{path}{'' if writes else ':ro'}")]
            line += [word for variable in sorted(passed) for word in ("-e", variable)]
            yield [*line, "-w", folder, "--", self.image or "", *argv]
        else:
            with tempfile.TemporaryDirectory() as bundle, open(os.memfd_create("config"), "w") as config:
                mounts = mounts if self.image else [(tempfile.gettempdir(), True), *mounts]
                json.dump(self._specification(argv, environment, folder, mounts, label), config)
                config.flush()
                os.symlink(f"/proc/{os.getpid()}/fd/{config.fileno()}", Path(bundle, "config.json"))  # it holds keys
                Path(bundle, "root").mkdir()
                yield [*(self.runtime or ()), "run", "--bundle", bundle, name]

    def _specification(
        self, argv: list[str], environment: dict[str, str], folder: str, mounts: list[tuple[str, bool]], label: str
    ) -> dict[str, object]:
        def bind(path: str, writes: bool) -> dict[str, object]:
            return {"destination": path, "source": path, "type": "none", "options": ["rbind", "rw" if writes else "ro"]}

        tops = [] if self.image else [f"/{name}" for name in os.listdir("/") if name not in ("proc", "dev", "sys")]
        special = [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"]},
        ]
        maps = {
            f"{kind}Mappings": [{"containerID": 0, "hostID": number, "size": 1}]
            for kind, number in (("uid", os.getuid()), ("gid", os.getgid()))
        }
        variables = [f"{name}={value}" for name, value in environment.items()]
        return {
            "ociVersion": "1.0.2",
            "annotations": {LABEL: label},
            "root": {"path": os.path.abspath(self.image) if self.image else "root", "readonly": True},
            "process": {
                "args": argv,
                "env": variables,
                "cwd": folder,
                "user": {"uid": 0, "gid": 0},
                "noNewPrivileges": True,
            },
            "mounts": [
                *(bind(top, False) for top in tops if os.path.isdir(top)),
                *special,
                *(bind(*one) for one in mounts),
            ],
            "linux": {"namespaces": [{"type": kind} for kind in ("pid", "ipc", "mount", "user")], **maps},
        }
