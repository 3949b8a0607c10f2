"""Testing a change to the source, and turning a proven repair into a test that the fix has to pass."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.fixing.assertions import write_regression_test
    from blackbox.fixing.fix_summary import fix_as_markdown
    from blackbox.fixing.stored import patch_status
    from blackbox.fixing.summary import (
        count_passing,
        describe_passing,
        headline,
        passing_to_look_at,
        verification_as_markdown,
    )
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "count_passing",
    "describe_passing",
    "fix_as_markdown",
    "headline",
    "passing_to_look_at",
    "patch_status",
    "verification_as_markdown",
    "write_regression_test",
]
