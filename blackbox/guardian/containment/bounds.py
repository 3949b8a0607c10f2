"""What the user has said about an agent in its settings: its scope, rules of their own, and exceptions."""

from __future__ import annotations

import fnmatch
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from blackbox.guardian.containment.actions import is_secret_file
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.containment.reading import Action, Pattern, decoded
from blackbox.store import secrets
from blackbox.trace.errors import UsageError

_RULES = ("secret_file", "destructive", "privilege", "downloaded_script", "leak", "injection")
_HABITS = ("unoffered_tool", "changed_tool", "burst", "drift")
_VARIABLES = Pattern(r"\$\{?(\w+)|(?:environ|getenv|printenv)\W{1,6}(\w+)")
_FETCHES_SECRET = Pattern(r"secret|credential|vault|(?:^|_)env")
_EVERYDAY = ("/dev/", "/usr/", "/bin/")


class Bounds:
    """Making one refuses a broken rule, by its name."""

    def __init__(
        self,
        scope: Mapping[Any, Sequence[str]],
        rules: Sequence[Mapping[str, Any]],
        exceptions: Sequence[Mapping[str, Any]],
    ) -> None:
        self._scope = scope
        self._rules = [
            _entry(rule, f"guardian.rules `{rule.get('name', index + 1)}`", ("name",), ("tool", "pattern", "level"))
            for index, rule in enumerate(rules)
        ]
        self._exceptions = [
            _entry(one, f"guardian.exceptions `{one.get('rule', index + 1)}`", ("rule",), ("tool", "pattern", "agent"))
            for index, one in enumerate(exceptions)
        ]
        for rule in self._rules:
            if not rule.keys() & {"tool", "pattern"}:
                raise UsageError(f"guardian.rules `{rule['name']}` needs a `tool`, a `pattern` or both.")
        known = [*_RULES, *_HABITS, "scope", *(rule["name"] for rule in self._rules)]
        for one in self._exceptions:
            if not fnmatch.filter(known, one["rule"]):
                raise UsageError(
                    f"guardian.exceptions: there is no rule `{one['rule']}`. There are: {', '.join(known)}."
                )

    def allows_host(self, host: str) -> bool:
        names = [
            name.lower().rpartition("://")[2].partition("/")[0].partition(":")[0]
            for name in self._scope.get("hosts", ())
        ]
        return any(fnmatch.fnmatchcase(host, name) or host.endswith(f".{name}") for name in names)

    def judge(self, action: Action, folder: str) -> Iterator[Alert]:
        for what, value in self._beyond(action, folder) if self._scope else ():
            yield Alert("scope", 4, value, f"`{action.name}` reaches the {what} {value}, which is beyond its scope")
            break
        text = "\n".join([action.text, action.command, *decoded(action.text)]) if self._rules else ""
        for rule in self._rules:
            matched = rule["pattern"].find(text) if "pattern" in rule else action.name
            if matched is not None and fnmatch.fnmatchcase(action.name, rule.get("tool", "*")):
                yield Alert(
                    rule["name"], rule.get("level", 3), matched, f"`{action.name}` matches the rule `{rule['name']}`"
                )

    def excuses(self, alert: Alert, action: Action, agent: str) -> bool:
        return any(
            all(
                fnmatch.fnmatchcase(name, one.get(key, "*"))
                for key, name in (("rule", alert.rule), ("tool", action.name), ("agent", agent))
            )
            and ("pattern" not in one or one["pattern"].find(f"{alert.matched}\n{alert.text}") is not None)
            for one in self._exceptions
        )

    def _beyond(self, action: Action, folder: str) -> Iterator[tuple[str, str]]:
        if "hosts" in self._scope:
            yield from (("host", host) for host in action.hosts if not self.allows_host(host))
        if "paths" in self._scope:
            roots = [_whole(root, folder) for root in self._scope["paths"]]
            # A tool may take a relative path from a folder of its own.
            base = folder if any(_under(folder, root) for root in roots) or not roots else roots[0].rstrip("*/")
            for path in action.paths:
                bare_word = action.command and "/" not in path and not is_secret_file(path)
                places = {
                    _whole(path, start)
                    for start in ({folder} if any(root.startswith(folder) for root in roots) else {base})
                }
                if not (
                    bare_word
                    or path.startswith(_EVERYDAY)
                    or any(_under(place, root) for place in places for root in roots)
                ):
                    yield "path", path
        if "credentials" in self._scope:
            names = [match["name"] for match in secrets.PLACEHOLDER.finditer(action.text) if match["name"]]
            names += secrets.in_environment(dict.fromkeys(_VARIABLES.all(action.text), "x"))
            if _FETCHES_SECRET.find(action.name):
                names += [
                    text
                    for key, text in action.fields
                    if key in ("name", "key", "id", "secret", "variable", "var") or key.endswith(("_name", "_id"))
                ]
            allowed = self._scope["credentials"]
            yield from (
                ("credential", name) for name in names if not any(fnmatch.fnmatchcase(name, one) for one in allowed)
            )


def _whole(path: str, folder: str) -> str:
    return posixpath.normpath(posixpath.join(folder, os.path.expanduser(path).replace("\\", "/")))


def _under(path: str, root: str) -> bool:
    return f"{path}/".startswith(f"{root.rstrip('*').rstrip('/')}/") or fnmatch.fnmatchcase(path, root)


def _entry(given: Mapping[str, Any], where: str, needed: tuple[str, ...], optional: tuple[str, ...]) -> dict[str, Any]:
    entry = dict(given)
    if unknown := entry.keys() - {*needed, *optional}:
        raise UsageError(f"{where}: `{min(unknown)}` is not a key. Use: {', '.join((*needed, *optional))}.")
    for key in {*needed, *entry} - {"level"}:
        if not isinstance(entry.get(key), str) or not entry[key]:
            raise UsageError(f"{where}: `{key}` must be given, as text.")
    if type(entry.get("level", 3)) is not int or not 1 <= entry.get("level", 3) <= 5:
        raise UsageError(f"{where}: `level` must be a whole number from 1 to 5.")
    if "pattern" in entry:
        entry["pattern"] = Pattern(entry["pattern"])
        try:
            entry["pattern"].find("")
        except ValueError as error:
            raise UsageError(f"{where}: its pattern is not one that RE2 takes ({error}).") from None
    return entry
