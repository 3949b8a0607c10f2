import os
import shutil
import subprocess

import pytest

from blackbox.sandbox import strongest_backend
from blackbox.trace.errors import UsageError

# `make test` tries only each system's strongest.
BACKENDS = ["namespaces", "macos", *(pytest.param(name, marks=pytest.mark.slow) for name in ("landlock", "audit"))]


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch, project):
    """Each backend that this machine has."""
    monkeypatch.setenv("BLACKBOX_CONFINEMENT", request.param)
    try:
        found, problems = strongest_backend(str(project))
    except UsageError as error:
        pytest.skip(str(error))
    if found != request.param:
        pytest.skip(f"{request.param}: {problems[request.param]}")
    return request.param


@pytest.fixture
def linux_backend(backend):
    if backend not in ("namespaces", "landlock"):
        pytest.skip("only Linux rules on the system calls of native code")
    return backend


@pytest.fixture
def as_other_user():
    """The words that run a command as an ordinary user if this is root, and the other way round."""
    user = 1234 if os.geteuid() == 0 else 0
    words = ["unshare", f"--map-user={user}", f"--map-group={user}"]
    if not shutil.which("unshare") or subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("unshare cannot change the user here")
    return words
