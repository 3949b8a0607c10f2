import os
import stat

import pytest

import blackbox
from blackbox.store import Store, job_lock, verify_store


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}


@pytest.fixture(params=[0o000, 0o022, 0o277])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


def modes_during_a_run(folder):
    with job_lock(folder) if folder.exists() else open(os.devnull):
        return blackbox.run(lambda: modes(folder), guardian=blackbox.Guardian()).output


def test_a_new_store_is_its_owners_alone(project, umask):
    folder = project / ".blackbox"
    for found in (modes_during_a_run(folder), modes_during_a_run(folder)):
        assert found.pop(".blackbox") == 0o700
        assert {"store.db", "store.db-wal", "store.db-shm", ".gitignore"} < found.keys()
        assert set(found.values()) == {0o600}


def test_a_store_that_was_opened_to_others_stays_so(project, umask):
    folder = project / ".blackbox"
    folder.mkdir()
    folder.chmod(0o775)
    assert modes_during_a_run(folder)["store.db"] == 0o600
    for path in folder.iterdir():
        path.chmod(0o660)
    found = modes_during_a_run(folder)
    assert found.pop(".blackbox") == 0o775
    assert set(found.values()) == {0o660}


SERVER = """
    import os, sys, threading, blackbox
    from multiprocessing import Pipe
    from blackbox.store import Store

    get_page = blackbox.tool(lambda page: page, name="get_page")
    ready, forked = threading.Event(), threading.Event()

    def in_a_run():
        blackbox.run(lambda: (get_page(1), ready.set(), forked.wait(), get_page(2)) and None, name="beside")

    def writing_all_the_time():
        def agent():
            while not forked.is_set():
                get_page(len(Store().runs()))
                ready.set()
        blackbox.run(agent, name="beside")

    def in_an_operation_that_waits_for_the_fork():
        blackbox.run(lambda: None, name="beside")
        with Store().open(write=True):
            ready.set()
            forked.wait()

    def work(line):
        while line.recv():
            line.send(blackbox.run(get_page, 1, name="worker").incomplete)
        os._exit(0)

    beside = threading.Thread(target=globals()[sys.argv[1]])
    beside.start()
    ready.wait()
    lines = []
    for _ in range(2):
        ours, theirs = Pipe()
        if os.fork() == 0:
            work(theirs)
        lines.append(ours)
    forked.set()
    beside.join()
    for line in lines * 2:
        line.send(True)
        assert line.recv() is False
        blackbox.run(get_page, 1, name="parent")
    for line in lines:
        line.send(False)
        os.wait()
"""


@pytest.mark.parametrize(
    "beside",
    [
        "in_a_run",
        "writing_all_the_time",
        pytest.param("in_an_operation_that_waits_for_the_fork", marks=pytest.mark.slow),
    ],
)
def test_forked_workers_keep_every_run(shell, beside):
    shell.write("server.py", SERVER)
    assert "blackbox" not in shell.record("server.py", beside).err
    runs = Store().runs()
    assert sorted(run.name for run in runs) == ["beside", *["parent"] * 4, *["worker"] * 4]
    assert {run.status for run in runs} == {"done"}
    assert verify_store(Store()).problems == []
