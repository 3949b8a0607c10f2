"""Looking after a store: retention, erasing, reclaiming space, and repair. See docs/reference/retention.md."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.store.maintenance.collecting import collect_garbage
    from blackbox.store.maintenance.removing import remove_runs
    from blackbox.store.maintenance.salvage import salvage_store
    from blackbox.store.maintenance.verifying import verify_store
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["collect_garbage", "remove_runs", "salvage_store", "verify_store"]
