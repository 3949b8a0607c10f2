"""Turns a proven repair into a test that the fix has to pass."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.fixing.assertions import write_regression_test
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["write_regression_test"]
