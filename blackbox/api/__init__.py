"""The public functions. Each checks its arguments and delegates."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.api.options import prepare_rerun, take_limits
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["prepare_rerun", "take_limits"]
