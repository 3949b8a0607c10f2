"""Import traces, agents' logs and bundles as Blackbox runs, and export runs.

runs = blackbox_importers.import_files("traces.jsonl", failed=True)
blackbox.diagnose(runs[0].id, rank_only=True)
"""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox_importers.exporting import EXPORT_FORMATS as EXPORT_FORMATS
    from blackbox_importers.exporting import export
    from blackbox_importers.exporting import replace_when_whole as replace_when_whole
    from blackbox_importers.files.limits import BrokenInput
    from blackbox_importers.flat import export_tables as export_tables
    from blackbox_importers.functions import import_files, pull_langfuse
    from blackbox_importers.importing import FILE_KINDS as FILE_KINDS
    from blackbox_importers.importing import BrokenImport
    from blackbox_importers.importing import file_kinds as file_kinds
    from blackbox_importers.importing import read_files as read_files
    from blackbox_importers.intake import ImportedRun
    from blackbox_importers.pulling import pull as pull
    from blackbox_importers.readers.interface import LogFile, Reader
    from blackbox_importers.receiver import Receiver as Receiver
    from blackbox_importers.spans import Score, Span
    from blackbox_importers.transcripts import Transcript
    from blackbox_importers.verdicts import Verdicts as Verdicts
else:
    __getattr__ = load_on_first_use(__name__)

# These are for programs. The other names above are offered to the command line, and may change.
__all__ = [
    "BrokenImport",
    "BrokenInput",
    "ImportedRun",
    "LogFile",
    "Reader",
    "Score",
    "Span",
    "Transcript",
    "export",
    "import_files",
    "pull_langfuse",
]
