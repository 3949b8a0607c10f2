"""Finding where in a run's source a sentence is written, or a setting gets its value.

A wrong line is worse than none, so where two places fit equally well, the answer is None.
"""

from blackbox.source.lookup.joins import split_as_written
from blackbox.source.lookup.passage import Passage
from blackbox.source.lookup.sentences import find_text
from blackbox.source.lookup.settings import find_setting

__all__ = ["Passage", "find_setting", "find_text", "split_as_written"]
