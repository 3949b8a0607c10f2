"""The code, files and packages that a run rested on, and finding a text or a setting in them."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.source.lookup import Passage, find_setting, find_text
    from blackbox.source.today import ProjectToday
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["Passage", "ProjectToday", "find_setting", "find_text"]
