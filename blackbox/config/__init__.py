"""The files that a project configures Blackbox with."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.config.catalog import Catalog, Model
    from blackbox.config.files import decode_text, dotenv, find_nearest, read_text
    from blackbox.config.models import load_catalog
    from blackbox.config.retention import Retention, load_retention
    from blackbox.config.settings import EFFECTS, Settings, load_settings, save_effect
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "EFFECTS",
    "Catalog",
    "Model",
    "Retention",
    "Settings",
    "decode_text",
    "dotenv",
    "find_nearest",
    "load_catalog",
    "load_retention",
    "load_settings",
    "read_text",
    "save_effect",
]
