import contextlib
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

import blackbox
from blackbox.cluster.intake import MessageIntake
from blackbox.cluster.shipper import Shipper
from blackbox.store import Store, index, indexing, remove_runs, search, words
from support.topic import Topic

echo = blackbox.tool(lambda text: text, name="get_echo")
give_away = blackbox.tool(lambda access_token: "fine", name="get_orders")
POLICY = " ".join(f"rule{number}" for number in range(60))
TEXTS = [
    "Refund order A-17, Straße 5",
    'she said "NOT (this OR that)*" ^x:y NEAR',
    "订单已退款 ΟΔΟΣ İstanbul ǅ 📦",
    "tabs\tand\nlines  and\u00a0more\x1fz",
    "nul\0byte \uffff 100%_done \\ '",
    "q",
]


def record(*texts, **labels):
    def agent():
        blackbox.label(**labels)
        for text in texts:
            echo(text)

    return blackbox.run(agent, name="agent").id


def found(text, store=None, **filters):
    return [run.id for run in (store or Store()).runs(search=text, **filters)]


def indexed_trigrams(folder):
    with contextlib.closing(sqlite3.connect(folder / index.FILE)) as connection:
        terms = set()
        for (shard,) in connection.execute("SELECT key FROM shards").fetchall():
            connection.execute(f"CREATE VIRTUAL TABLE temp.t{shard} USING fts5vocab(main, words_{shard}_fts, row)")
            terms.update(term for (term,) in connection.execute(f"SELECT term FROM t{shard}"))
        return terms


@pytest.fixture
def folder(project):
    return project / ".blackbox"


@pytest.fixture
def read(monkeypatch):
    """The keys of the runs that searches read to confirm a match, and of those that they index."""
    keys = {"confirmed": [], "indexed": []}

    def watch(module, name, kind):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda store, key, *rest: keys[kind].append(key) or real(store, key, *rest))

    watch(search, "run_contains", "confirmed")
    watch(indexing, "parts_of", "indexed")
    return keys


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(indexing, "_BATCH_SIZE", 100)
    monkeypatch.setattr(indexing, "_SHARD_SIZE", 300)
    monkeypatch.setattr(search, "_FIRST_WINDOW", 2)


@pytest.mark.parametrize("limits", [{}, {"_MAX_EXACT_LENGTH": 10}, {"_MAX_EXACT_LENGTH": 10, "_MAX_TRIGRAMS": 10}])
def test_it_finds_any_part_of_any_text_however_large(limits, small_shards, monkeypatch, capsys):
    for name, value in limits.items():
        monkeypatch.setattr(words, name, value)
    texts = [*TEXTS, *(f"{POLICY} {text}" for text in TEXTS[:3] for _ in range(2))]
    runs = {record(text): text.casefold() for text in texts}
    chance = random.Random(1)
    for text in TEXTS:
        needles = {text, text[0], text[-1], text[-2:]}
        needles |= {text[(at := chance.randrange(len(text))) : at + size] for size in (1, 2, 2, 3, 4, 6, 9, 14)}
        for needle in needles:
            holding = {run for run, held in runs.items() if needle.upper().casefold() in held}
            assert holding <= set(found(needle.upper())), needle
    assert found("STRASSE") == [run for run in reversed(runs) if "strasse" in runs[run]]
    assert found("order refund") == found("refund OR order") == found("\ud800") == found("退订") == []
    assert "unusable" not in capsys.readouterr().err


def test_it_reads_only_candidates_and_indexes_only_what_is_new(read, folder):
    first, *_ = [record(text) for text in TEXTS]
    assert not (folder / index.FILE).exists()
    assert found("a-17") == [first] and found("kumquat") == found("龘") == []
    assert read == {"confirmed": [1], "indexed": [1, 2, 3, 4, 5, 6]}
    later = record("A-17 again")
    assert found("a-17") == [later, first] and read["indexed"][6:] == [7]
    assert (folder / index.FILE).stat().st_mode == (folder / "store.db").stat().st_mode


def test_filters_and_pages_give_what_a_listing_does(small_shards):
    for number in range(14):
        record("common", POLICY, session=f"s{number % 5}", user=f"u{number % 2}", tags=["a", f"t{number % 3}"])
    middle = Store().runs()[6]
    for filters in (
        {"limit": 5},
        {"session": "s1"},
        {"session": ""},
        {"session": "s1", "user": "u0"},
        {"tags": ["a", "t2"]},
        {"since": middle.started_at},
        {"before": middle.id, "limit": 3},
        {"name": "other"},
    ):
        assert found("common", **filters) == found("rule7", **filters) == [run.id for run in Store().runs(**filters)]


def test_a_running_run_is_read_and_not_indexed(read):
    record("before")

    def agent():
        echo("early")
        seen = found("early")
        echo("late")
        return seen

    trace = blackbox.run(agent)
    assert trace.output == [trace.id] and read["indexed"] == [1]
    assert found("late") == [trace.id] and read["indexed"] == [1, 2]


def test_a_resumed_run_is_indexed_again(read, project):
    def agent():
        echo("first")
        if not (project / "mended").exists():
            raise KeyboardInterrupt
        echo("second")

    with pytest.raises(KeyboardInterrupt):
        blackbox.run(agent)
    trace = blackbox.load("last")
    record("other")
    assert found("second") == []
    (project / "mended").touch()
    blackbox.resume(trace)
    assert found("second") == [trace.id] and read["indexed"] == [1, 2, 1]


def test_a_secret_that_is_recognised_after_indexing_leaves_the_index(folder, project):
    token = "q7Lm2Zx9Rt4Vb8Nc1Kd5Hs3W"

    def agent():
        echo(f"welcome {token}")
        if not (project / "mended").exists():
            raise KeyboardInterrupt
        give_away(token)

    with pytest.raises(KeyboardInterrupt):
        blackbox.run(agent)
    (run,) = found(token)
    assert "zx9" in indexed_trigrams(folder)
    (project / "mended").touch()
    blackbox.resume(blackbox.load(run))
    assert not (folder / index.FILE).exists()
    assert found(token) == [] and found("welcome") == [run] and "zx9" not in indexed_trigrams(folder)


def test_runs_that_reach_a_ledger_out_of_order_are_found(project, read):
    topic, ledger, batches = Topic(), Store(project / "ledger"), {}
    for text in ("older", "newer"):
        run = record(text)
        Shipper(Store(), topic, 1).drain()
        batches[run], topic.messages = topic.messages, []
    arrived = []
    for run in reversed(batches):
        with ledger.open(write=True, create=True) as connection:
            intake = MessageIntake(ledger, connection, [])
            assert {intake.take(data, {"offset": 0}) for data in batches[run]} == {None}
        arrived.append(run)
        assert found("er", ledger) == arrived
    assert len(read["indexed"]) == 2


def test_forgetting_leaves_nothing_of_the_words_that_only_those_runs_held(folder, read):
    chance = random.Random(2)
    private = "".join(chance.choices("ㄅㄆㄇㄈㄉㄊㄋㄌ", k=400))
    gone, kept = [], []
    for number in range(8):
        kept.append(record(POLICY, f"kept{number}"))
        gone.append(record(POLICY, private, private[number * 9 :][:30]))
        found("kept")  # each makes a segment
    assert any("ㄅ" in term for term in indexed_trigrams(folder))
    index.forget(folder, gone[:3])
    assert found(private[-20:]) == gone[::-1]  # they had not left the store
    remove_runs(Store(), gone)
    index.forget(folder, gone)
    assert not any("ㄅ" in term for term in indexed_trigrams(folder))
    assert not any(letter.encode() in (folder / index.FILE).read_bytes() for letter in set(private))
    read["indexed"].clear()
    assert found("rule7") == found("kept") == kept[::-1] and read["indexed"] == []


def test_an_index_that_cannot_be_changed_or_deleted_is_an_error(folder):
    run = record("text")
    (folder / index.FILE).mkdir()
    assert found("text") == [run]
    with pytest.raises(blackbox.StoreError, match="search index"):
        index.forget(folder, [run])


@pytest.mark.parametrize("change", ["restored", "replaced"])
def test_it_notices_another_store_under_the_same_index(change, folder, project, monkeypatch):
    def copy(source, target):
        with contextlib.closing(sqlite3.connect(source)) as one, contextlib.closing(sqlite3.connect(target)) as other:
            one.backup(other)

    removed, _ = record("removed"), record("kept")
    copy(folder / "store.db", project / "backup.db")
    if change == "replaced":
        monkeypatch.setenv("BLACKBOX_DIR", str(folder := project / "other"))
        record("first"), record("second")
    else:
        remove_runs(Store(), [removed])
    assert found("removed") == []
    copy(project / "backup.db", folder / "store.db")
    assert found("removed") == [removed] and "sec" not in indexed_trigrams(folder)


@pytest.mark.parametrize("harm", [lambda data: b"", lambda data: b"junk" * 999, lambda data: data[: len(data) // 2]])
def test_a_damaged_index_is_built_again(harm, folder):
    run = record("needle")
    found("needle")
    (folder / index.FILE).write_bytes(harm((folder / index.FILE).read_bytes()))
    assert found("needle") == found("needle") == [run] and "eed" in indexed_trigrams(folder)


def test_an_index_that_cannot_be_written_is_used_as_far_as_it_goes(read, monkeypatch):
    old, _ = record("needle"), record("hay")
    found("straw")
    new = record("needle")
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: connect(path.replace("=rwc", "=ro"), **options))
    assert found("needle") == [new, old] and read == {"confirmed": [3, 1], "indexed": [1, 2]}


def test_an_interrupted_build_goes_on_and_searches_at_once_agree(small_shards, monkeypatch, folder, capsys):
    runs = [record(f"needle {number} {POLICY[number:150]}") for number in range(8)][::-1]
    real = indexing.parts_of

    def interrupt(store, key, blobs):
        if key == 5:
            raise KeyboardInterrupt
        return real(store, key, blobs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(indexing, "parts_of", interrupt)
        patch.setattr(indexing, "_MANY_RUNS", 8)
        found("needle")
    assert "indexing 8 runs" in capsys.readouterr().err and "eed" in indexed_trigrams(folder)
    for _ in range(2):
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(found, ["needle"] * 3)) == [runs] * 3
        (folder / index.FILE).unlink()
    assert "unusable" not in capsys.readouterr().err


def test_only_making_a_shard_imports_sqlite_utils(shell):
    record("needle")
    found("needle")
    code = """import sys, blackbox; from blackbox.store import Store, index
run = blackbox.run(str, 'needle'); print(len(Store().runs(search='needle'))); index.forget(Store().folder, [run.id])
print('sqlite_utils' in sys.modules)"""
    assert shell.python("-c", code).out.split() == ["2", "False"]
