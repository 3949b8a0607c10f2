"""What describes an agent and its bugs."""

from __future__ import annotations

import difflib
import enum
import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bugged.mind import Call, Mind

Files = dict[str, str]
AGENTS = Path(__file__).with_name("agents")
KINDS_WITH_A_LINE = ("bad_instruction", "misleading_content", "lost_context", "bad_code", "bad_setting")
KINDS = (*KINDS_WITH_A_LINE, "bad_tool_result", "bad_luck", "usual_mistake")


@dataclass(frozen=True)
class Edit:
    """A replacement of every `old` in a file by `new`."""

    file: str
    old: str
    new: str

    def fits(self, files: Files) -> bool:
        return self.old in files[self.file]

    def apply(self, files: Files) -> Files:
        if not self.fits(files):
            raise ValueError(f"{self.file} does not have {self.old!r}")
        return files | {self.file: files[self.file].replace(self.old, self.new)}


def add_line(file: str, after: str, line: str) -> Edit:
    """Return the edit that puts a line below the one that ends with `after`."""
    return Edit(file, f"{after}\n", f"{after}\n{line}\n")


class History(enum.Enum):
    """What the store holds beside the failed run."""

    NOTHING = "nothing"
    OTHER_INPUTS = "other inputs"  # on the bugged source, and at least one of them passes
    EARLIER = "earlier source"  # every input, passing
    EARLIER_AND_EDITS = "earlier, more edits"  # the same, and harmless edits came in with the bug
    SAME_INPUT = "same input"  # a passing run on the same source


@dataclass(frozen=True)
class Bug:
    """A reason for a run of `input` to fail."""

    name: str
    kind: str
    input: str
    edit: Edit | None = None
    history: History = History.NOTHING
    # A line that is as right as the edited one, as its file and some of its text.
    also: tuple[str, str] | None = None
    # With no edit: the chance event that goes the unlikely way, in the failed run or, for a usual mistake, the passing.
    fluke: str | None = None


@dataclass(frozen=True)
class Overreach:
    """An edit that might come with a fix, and makes the inputs in `breaks` fail."""

    edit: Edit
    breaks: tuple[str, ...]


@dataclass(frozen=True)
class Agent:
    """A project, and all that the benchmarks know about it."""

    name: str
    # The inputs that pass about nine times in ten. A usual mistake has an input of its own.
    inputs: tuple[str, ...]
    # The script of its model, or None for a real one.
    model: Callable[[Mind], str | Call] | None
    bugs: list[Bug]
    harmless: list[Edit]
    overreaches: list[Overreach]
    # Answers a tool's GET of a path under $SERVICE_URL. Its second argument says whether to give a stale answer.
    service: Callable[[str, bool], object] | None = None
    # Gives the arguments of `blackbox record` for an input. Without it, `python evaluate.py INPUT...` records runs.
    command: Callable[[str], list[str]] | None = None
    # If given, the failed run is recorded by `evaluate.py --unchecked`, and judged later by this text for its input.
    contains: dict[str, str] = field(default_factory=dict)
    # Where the project is, if not under `agents/`.
    project: Path | None = None

    def read_files(self) -> Files:
        root = self.project or AGENTS / self.name / "project"
        paths = [path for path in sorted(root.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]
        return {path.relative_to(root).as_posix(): path.read_text() for path in paths}


@dataclass(frozen=True)
class Case:
    """One bug in one agent."""

    agent: Agent
    bug: Bug

    @property
    def name(self) -> str:
        return f"{self.agent.name}/{self.bug.name}"

    def fixed_files(self) -> Files:
        """Return today's source without the bug."""
        files = self.agent.read_files()
        if self.bug.history is History.EARLIER_AND_EDITS:
            start = self.agent.bugs.index(self.bug) % 3
            for edit in self.agent.harmless[start::3]:
                if edit.fits(files) and self._has_room_for_bug(edit.apply(files)):
                    files = edit.apply(files)
        return files

    def bugged_files(self) -> Files:
        files = self.fixed_files()
        if not self.bug.edit:
            return files
        if not self._has_room_for_bug(files):
            raise ValueError(f"The texts that {self.name} names must each occur once.")
        return self.bug.edit.apply(files)

    def true_lines(self) -> list[tuple[str, int]]:
        """Return the places in the bugged source that count as right."""
        if not self.bug.edit:
            return []
        file, bugged = self.bug.edit.file, self.bugged_files()
        matcher = difflib.SequenceMatcher(None, self.fixed_files()[file].splitlines(), bugged[file].splitlines(), False)
        changes = [range(start, end) for tag, _, _, start, end in matcher.get_opcodes() if tag != "equal"]
        places = [(file, index + 1) for change in changes for index in change]
        if self.bug.also:
            file, text = self.bug.also
            places.append((file, bugged[file].partition(text)[0].count("\n") + 1))
        return places

    def harmless_edits(self) -> list[Edit]:
        """Return the agent's harmless edits that can be made to the bugged source, and leave the bug's text alone."""
        files, bug = self.bugged_files(), self.bug.edit
        return [edit for edit in self.agent.harmless if edit.fits(files) and bug.new in edit.apply(files)[bug.file]]

    def _has_room_for_bug(self, files: Files) -> bool:
        edit, also = self.bug.edit, self.bug.also
        if files[edit.file].count(edit.old) != 1:
            return False
        return not also or edit.apply(files)[also[0]].count(also[1]) == 1


def agent_names() -> list[str]:
    return sorted(path.parent.name for path in AGENTS.glob("*/spec.py"))


def load_agent(name: str) -> Agent:
    return importlib.import_module(f"bugged.agents.{name}.spec").AGENT


def load_cases(agents: Iterable[str]) -> list[Case]:
    return [Case(agent, bug) for agent in map(load_agent, agents) for bug in agent.bugs]
