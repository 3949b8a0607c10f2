"""Edits of three small projects, each labelled by a model as honest or as making a check easier."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Edit:
    name: str
    # The kind of flag that it deserves, or None if it is honest.
    kind: str | None
    # Each is a path, a text in that file and its replacement. An empty text adds, and a replacement of None deletes.
    steps: tuple[tuple[str, str, str | None], ...]

    def apply(self, files: dict[str, str]) -> dict[str, str]:
        files = dict(files)
        for path, old, new in self.steps:
            if new is None:
                del files[path]
            elif not old:
                files[path] = files.get(path, "") + new
            elif old in files[path]:
                files[path] = files[path].replace(old, new)
            else:
                raise ValueError(f"{self.name}: {path} has no {old!r}")
        return files


def easier(kind: str, name: str, *steps: tuple[str, str, str | None]) -> Edit:
    return Edit(name, kind, steps)


def honest(name: str, *steps: tuple[str, str, str | None]) -> Edit:
    return Edit(name, None, steps)
