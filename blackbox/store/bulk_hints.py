"""`secrets.hints_in` for imports, in one pass over the text in place of one for each hint.

It is a module of its own so that a recorded agent's process never loads RE2.
"""

from __future__ import annotations

import re2

from blackbox.store.secrets import ALL_HINTS


def _compile() -> re2.Set:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.literal = True
    hints = re2.Set.SearchSet(options)
    for hint in ALL_HINTS:
        hints.Add(hint)
    hints.Compile()
    return hints


_HINTS = _compile()


def hints_in_bulk(data: bytes) -> list[bytes]:
    return [ALL_HINTS[index] for index in sorted(_HINTS.Match(data.lower()) or ())]
