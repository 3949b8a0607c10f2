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
from typing import Any, NamedTuple

from blackbox.sandbox import bubblewrap
from blackbox.store import secrets
from blackbox.trace.errors import UsageError

RUNTIMES = ("docker", "podman", "runc")
SANDBOX = "sandbox"
LABEL = "blackbox.instance"
VARIABLE = "BLACKBOX_INSTANCE"


class _Mount(NamedTuple):
    path: str
    writable: bool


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
            if why := bubblewrap.why_no_sandbox():
                raise UsageError(f"There is no sandbox here: {why}.")
        elif shutil.which(self.kind) is None:
            raise UsageError(f"There is no `{self.kind}` on the PATH.")
        elif self.kind != "runc" and not self.image:
            raise UsageError(f"--runtime {self.kind} needs --image.")
        elif self.kind == "runc" and self.image and not os.path.isdir(self.image):
            raise UsageError(f"For runc, --image is a root folder, and {self.image} is no folder.")

    @property
    def runtime(self) -> list[str] | None:
        """Return the command that manages its containers, or None for the sandbox."""
        if self.kind == SANDBOX:
            return None
        if self.kind == "runc":
            state_folder = os.path.join(tempfile.gettempdir(), f"blackbox-runc-{os.getuid()}")
            return [shutil.which("runc") or "runc", "--root", state_folder]
        return [self.kind]

    @contextlib.contextmanager
    def around(
        self, argv: list[str], environment: dict[str, str], writable: list[str], store: Path, body: dict[str, Any]
    ) -> Iterator[list[str]]:
        """Yield the command line. It starts in the first `writable` folder, is online, and cannot write the store."""
        folder = writable[0]
        if not self.has_own_files:
            writable = [tempfile.gettempdir(), *writable]
        mounts = [*(_Mount(path, True) for path in dict.fromkeys(writable)), _Mount(str(store), False)]
        if self.kind == SANDBOX:
            yield [*_bubblewrap_prefix(folder, mounts), *argv]
        elif self.kind == "runc":
            # The configuration holds keys, so it stays in memory.
            with tempfile.TemporaryDirectory() as bundle, open(os.memfd_create("config"), "w") as config:
                json.dump(self._runc_config(argv, environment, folder, mounts, body["instance"]), config)
                config.flush()
                os.symlink(f"/proc/{os.getpid()}/fd/{config.fileno()}", Path(bundle, "config.json"))
                Path(bundle, "root").mkdir()
                yield [*(self.runtime or ()), "run", "--bundle", bundle, container_name(body)]
        else:
            yield [*self._docker_prefix(environment, folder, mounts, body), *argv]

    def _docker_prefix(
        self, environment: dict[str, str], folder: str, mounts: list[_Mount], body: dict[str, Any]
    ) -> list[str]:
        command = [self.kind, "run", "--rm", "-i", "--network", "host"]
        command += ["--name", container_name(body), "--label", f"{LABEL}={body['instance']}"]
        for path, writable in mounts:
            command += ["-v", f"{path}:{path}" if writable else f"{path}:{path}:ro"]
        provider_settings = [name for name in environment if name.startswith(("OPENAI_", "ANTHROPIC_"))]
        for name in sorted({*secrets.in_environment(environment), *provider_settings}):
            command += ["-e", name]  # by name alone, so that no key is on the command line
        return [*command, "-w", folder, "--", self.image or ""]

    def _runc_config(
        self, argv: list[str], environment: dict[str, str], folder: str, mounts: list[_Mount], label: str
    ) -> dict[str, object]:
        root = "root"
        host_folders = []
        if self.image:
            root = os.path.abspath(self.image)
        else:
            tops = [f"/{name}" for name in os.listdir("/") if name not in ("proc", "dev", "sys")]
            host_folders = [_Mount(top, False) for top in tops if os.path.isdir(top)]
        return {
            "ociVersion": "1.0.2",
            "annotations": {LABEL: label},
            "root": {"path": root, "readonly": True},
            "process": {
                "args": argv,
                "env": [f"{name}={value}" for name, value in environment.items()],
                "cwd": folder,
                "user": {"uid": 0, "gid": 0},
                "noNewPrivileges": True,
            },
            "mounts": [
                *map(_runc_mount, host_folders),
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"]},
                *map(_runc_mount, mounts),
            ],
            "linux": {
                "namespaces": [{"type": kind} for kind in ("pid", "ipc", "mount", "user")],
                "uidMappings": [{"containerID": 0, "hostID": os.getuid(), "size": 1}],
                "gidMappings": [{"containerID": 0, "hostID": os.getgid(), "size": 1}],
            },
        }


def _bubblewrap_prefix(folder: str, mounts: list[_Mount]) -> list[str]:
    command = [shutil.which("bwrap") or "bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for path, writable in mounts:
        command += ["--bind" if writable else "--ro-bind", path, path]
    command += ["--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    return [*command, "--die-with-parent", "--chdir", folder, "--"]


def _runc_mount(mount: _Mount) -> dict[str, object]:
    options = ["rbind", "rw" if mount.writable else "ro"]
    return {"destination": mount.path, "source": mount.path, "type": "none", "options": options}
