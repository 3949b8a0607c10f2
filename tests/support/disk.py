"""Everything that can be read out of a store's files, for tests of what must not be there."""

import json
import sqlite3
import subprocess
import sys

import blackbox
from blackbox.store.blobs import BlobReader

_CAT = "import pathlib, sys; [sys.stdout.buffer.write(p.read_bytes()) for p in pathlib.Path(sys.argv[1]).iterdir()]"


def raw_files(project):
    """The bytes of the store's files. Another process reads them, since closing one here would drop SQLite's locks."""
    return subprocess.check_output([sys.executable, "-S", "-c", _CAT, project / ".blackbox"])


def packed_rows(project):
    """The compressed bytes of each blob and event, in which no search for a secret's text would find it."""
    connection = sqlite3.connect(project / ".blackbox" / "store.db")
    rows = connection.execute("SELECT data FROM blobs WHERE base IS NOT 0 UNION SELECT data FROM events").fetchall()
    connection.close()
    return {data for (data,) in rows}


def everything(project):
    """The store's files as they are, and all that they hold once decompressed."""
    folder = project / ".blackbox"
    held = [path.read_bytes().decode("latin-1") for path in folder.iterdir()]
    connection = sqlite3.connect(folder / "store.db")
    held += [BlobReader(connection).by_key(key).data.decode() for (key,) in connection.execute("SELECT key FROM blobs")]
    for (run,) in connection.execute("SELECT id FROM runs"):
        trace = blackbox.load(run)
        held += [json.dumps(trace.to_json()), repr(trace.events), repr(trace.annotations)]
    connection.close()
    return "\n".join(held)
