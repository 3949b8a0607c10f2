"""Gives every call of a run its answer: serve, substitute, execute or hold.

`decision` holds the rule, `session` carries it out, and `replayer` keeps a re-run in step with its recording.
"""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.engine.edits import Edit
    from blackbox.engine.effects import effect_of
    from blackbox.engine.rules import Permissions
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["Edit", "Permissions", "effect_of"]
