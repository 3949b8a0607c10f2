"""Content-addressed SQLite, its migrations, and the redaction that comes before it. See docs/store.md."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.store.log import current_author
    from blackbox.store.maintenance import collect_garbage, remove_runs, salvage_store, verify_store
    from blackbox.store.redaction import Redactor
    from blackbox.store.shipping import job_lock, send_again
    from blackbox.store.store import STORE_FOLDER, Store, load
    from blackbox.store.titles import has_start_time, title_of
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "STORE_FOLDER",
    "Redactor",
    "Store",
    "collect_garbage",
    "current_author",
    "has_start_time",
    "job_lock",
    "load",
    "remove_runs",
    "salvage_store",
    "send_again",
    "title_of",
    "verify_store",
]
