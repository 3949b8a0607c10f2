import sqlite3
from contextlib import closing

import pytest

import blackbox
from blackbox.store import Store, migrations
from blackbox.store.schema import FORMAT

# What each format added: tables, and columns of older tables.
ADDED = {
    2: ["sources", "joints", "runs.imported", "runs.fidelity", "runs.superseded_by"],
    3: ["pulses", "outbox", "log", "runs.level"],
    4: ["parts", "facts", "runs.shipped", "runs.place", "annotations.shipped"],
}


@pytest.fixture
def connection(project):
    blackbox.run(int)
    with closing(sqlite3.connect(project / ".blackbox" / "store.db", isolation_level=None)) as connection:
        yield connection


def downgrade(connection, version):
    for later in range(FORMAT, version, -1):
        for added in ADDED[later]:
            table, _, column = added.partition(".")
            connection.execute(f"ALTER TABLE {table} DROP COLUMN {column}" if column else f"DROP TABLE {table}")
    connection.execute(f"PRAGMA user_version = {version}")


def layout(connection):
    """Return the format, and each table's columns and indexes, however their SQL was spelled."""
    found = {"format": connection.execute("PRAGMA user_version").fetchone()}
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        if table != "_sqlite_migrations":
            columns = "SELECT name, type, \"notnull\", trim(dflt_value, ''''), pk FROM pragma_table_info(?)"
            indexes = 'SELECT l.name, "unique", i.name FROM pragma_index_list(?) l, pragma_index_info(l.name) i'
            indexes += " WHERE origin != 'c'"  # those for speed alone are no part of the format
            found[table] = [connection.execute(query, (table,)).fetchall() for query in (columns, indexes)]
    return found


def test_each_format_after_the_first_has_a_migration():
    assert list(migrations.MIGRATIONS) == list(range(2, FORMAT + 1))


@pytest.mark.parametrize("version", range(1, FORMAT))
def test_an_older_store_gets_the_tables_of_a_new_one_and_keeps_its_runs(connection, ask, cli, version):
    trace = blackbox.run(ask, "Hi")
    new = layout(connection)
    downgrade(connection, version)
    assert blackbox.replay(trace.id).output == trace.output and cli("fsck").code == 0
    assert layout(connection) == new


def test_a_migration_that_fails_changes_nothing(connection, monkeypatch):
    downgrade(connection, 1)
    before = layout(connection)
    monkeypatch.setitem(migrations.MIGRATIONS, FORMAT, lambda db: db.execute("DROP TABLE nothing"))
    with pytest.raises(blackbox.StoreError):
        Store().runs()
    assert layout(connection) == before


@pytest.mark.slow
def test_several_processes_open_an_older_store_at_once(connection, shell):
    downgrade(connection, 1)
    processes = [shell.start("-c", "import blackbox; print(blackbox.load('last').output)") for _ in range(4)]
    assert [process.communicate() for process in processes] == [("0\n", "")] * 4


def test_recording_into_a_new_store_does_not_import_sqlite_utils(shell):
    code = "import sys, blackbox; blackbox.run(int); blackbox.load('last'); print('sqlite_utils' in sys.modules)"
    assert shell.record("-c", code).out == "False\n"
