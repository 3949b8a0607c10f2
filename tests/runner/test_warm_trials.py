"""Trials of a recorded command go on from a copy of one loaded program, and behave as if each had started cold."""

import json
import os
import shutil
import sys

import pytest

import blackbox
from blackbox import Change

pytestmark = pytest.mark.slow
REPAIR = Change("output", {"result": "repaired"})
# No re-run is served what a library draws, so `LOADED` tells one import of this from another.
LIBRARY = """
    import os
    LOADED, MODE = os.urandom(8).hex(), os.environ.get("MODE")
    os.makedirs("cache/empty", exist_ok=True)
    open("cache/loaded", "w").write(LOADED)

    def later():
        from heavy import part
        return part.LOADED, part.LEVEL
"""
AGENT = """
    import os, random, sys
    print("starting", flush=True)
    print("buffered")
    os.environ["MODE"] = "set before the import"
    random.seed(5)
    import blackbox, heavy, json

    @blackbox.tool(effect="read")
    def look_up():
        return "stale"

    def main():
        with open("log.txt", "a") as log:
            log.write("once")
        os.environ["LEVEL"] = "set after the pause"
        assert open("cache/loaded").read() == heavy.LOADED and os.path.isdir("cache/empty")
        found = look_up()
        rights = [line.split()[1] for line in open("/proc/self/status") if line.startswith("Cap")]
        same = [found, heavy.MODE, heavy.later()[1], sys.argv[1:], os.getcwd(), list({"a", "b", "c", "d", "e"})]
        same += [random.random(), open("log.txt").read(), __name__, rights, sorted(os.environ), "first version"]
        print(json.dumps([heavy.LOADED, same]))
        sys.exit(0 if found == "repaired" else 3)

    if __name__ == "__main__":
        main()
"""


@pytest.fixture
def record(shell, project, monkeypatch):
    shell.write("site-packages/heavy/__init__.py", LIBRARY)
    shell.write(
        "site-packages/heavy/part.py", "import os\nLOADED, LEVEL = os.urandom(8).hex(), os.environ.get('LEVEL')"
    )
    monkeypatch.setenv("PYTHONPATH", str(project / "site-packages"))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)

    def record(code, *command, check=()):
        shell.write("agent.py", code)
        shell.blackbox("record", *check, "--", *command or ["python", "agent.py"])
        return blackbox.load("last")

    return record


def trials_of(trace, **options):
    proof = blackbox.prove(trace.id, 1, REPAIR, **options)
    assert proof.verdict == "proven", proof
    return [list(map(blackbox.load, arm.runs)) for arm in (proof.repaired, proof.control)]


def last_line(trace):
    return json.loads(trace.output.splitlines()[-1])


@pytest.mark.skipif(sys.platform != "linux", reason="trials start warm on Linux")
@pytest.mark.parametrize(
    ("command", "backend"), [("python agent.py", None), ("python -m agent", "landlock"), ("./tool", "audit")]
)
def test_a_warm_trial_is_like_a_cold_fork(record, shell, project, monkeypatch, command, backend):
    shell.write("tool", f"#!{sys.executable}\nimport agent\nagent.main()")
    os.chmod("tool", 0o755)
    if backend:
        monkeypatch.setenv("BLACKBOX_CONFINEMENT", backend)
    shell.write("log.txt", "")
    trace = record(AGENT, *command.split(), "--flag")
    (project / "log.txt").write_text("written after the run")
    shutil.rmtree(project / "cache")
    shell.write("agent.py", AGENT.replace("first version", "today's code"))
    cold = blackbox.fork(trace.id, 1, REPAIR, as_recorded=False)
    repaired, control = trials_of(trace, as_recorded=False)
    assert len({last_line(one)[0] for one in repaired + control}) == 1
    assert {"today's code", "once", "set before the import", "set after the pause"} < set(map(str, last_line(cold)[1]))
    for one in repaired:
        assert one.output.startswith("starting\nbuffered\n[") and last_line(one)[1] == last_line(cold)[1]
    assert {one.error for one in control} == {"exit code 3"} and not (project / "cache").exists()
    assert (project / "log.txt").read_text() == "written after the run"


ASYNC = """
    import asyncio, json, random, sys, blackbox, heavy

    @blackbox.tool(effect="read")
    async def look_up():
        return "stale"

    async def main():
        part = heavy.later()[0]
        found = await look_up()
        open("found.txt", "x").write(found)
        print(json.dumps([part, found == "repaired" and random.random()]))

    asyncio.run(main())
"""


def test_trials_share_late_imports_but_neither_chance_nor_files(record, project, overlay):
    trace = record(ASYNC, check=["--check", "grep -q repaired found.txt"])
    (project / "found.txt").unlink()
    repaired, _ = trials_of(trace, jobs=1)
    parts, draws = zip(*map(last_line, repaired), strict=True)
    assert len(set(parts)) == 1 and len(set(draws)) == len(repaired) > 1


def test_a_program_that_cannot_be_copied_starts_cold(record):
    code = """
        import json, os, blackbox, heavy
        reader, writer = os.pipe()
        os.write(writer, b"one")
        found = blackbox.tool(lambda: "stale", name="look_up")()
        print(json.dumps([heavy.LOADED, os.read(reader, 9).decode()]))
        assert found == "repaired"
    """
    repaired, _ = trials_of(record(code))
    loaded, read = zip(*map(last_line, repaired), strict=True)
    assert len(set(loaded)) == len(repaired) and set(read) == {"one"}
