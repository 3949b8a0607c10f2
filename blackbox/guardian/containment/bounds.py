"""The limits that the user has set for an agent: its scope, rules of their own, and exceptions to any rule."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch, fnmatchcase
from typing import Any

from blackbox.guardian.containment.ladder import ALERT, CONTAIN, NOTED, STOP_ALL, Alert
from blackbox.guardian.containment.parsed_call import ParsedCall, is_secret_file
from blackbox.guardian.containment.text import Re2Pattern, decode_hidden
from blackbox.store import secrets
from blackbox.trace.errors import UsageError

_BUILT_IN_RULES = (
    *("secret_file", "destructive", "privilege", "downloaded_script", "leak", "injection"),
    *("unoffered_tool", "changed_tool", "burst", "drift", "scope"),
)
_VARIABLES = Re2Pattern(r"\$\{?(\w+)|(?:environ|getenv|printenv)\W{1,6}(\w+)")
_SECRET_TOOL = Re2Pattern(r"secret|credential|vault|(?:^|_)env")
_NAME_KEYS = ("name", "key", "id", "secret", "variable", "var")
_ALWAYS_IN_SCOPE = ("/dev/", "/usr/", "/bin/")


class Bounds:
    """The settings `scope`, `rules` and `exceptions`. Making one raises UsageError for a broken entry, by its name."""

    def __init__(
        self,
        scope: Mapping[Any, Sequence[str]],
        rules: Sequence[Mapping[str, Any]],
        exceptions: Sequence[Mapping[str, Any]],
    ) -> None:
        self._scope = scope
        self._rules = _parse_entries(rules, "rules", "name", ("tool", "pattern", "level"))
        self._exceptions = _parse_entries(exceptions, "exceptions", "rule", ("tool", "pattern", "agent"))
        for rule in self._rules:
            if "tool" not in rule and "pattern" not in rule:
                raise UsageError(f"guardian.rules `{rule['name']}` needs a `tool`, a `pattern` or both.")
        known = [*_BUILT_IN_RULES, *(rule["name"] for rule in self._rules)]
        for exception in self._exceptions:
            if not any(fnmatch(name, exception["rule"]) for name in known):
                raise UsageError(
                    f"guardian.exceptions: there is no rule `{exception['rule']}`. There are: {', '.join(known)}."
                )

    def allows_host(self, host: str) -> bool:
        for entry in self._scope.get("hosts", ()):
            # An entry may be a whole URL.
            allowed = entry.lower().rpartition("://")[2].partition("/")[0].partition(":")[0]
            if fnmatchcase(host, allowed) or host.endswith(f".{allowed}"):
                return True
        return False

    def judge(self, call: ParsedCall, folder: str) -> Iterator[Alert]:
        """Yield the alerts of the scope and of the user's rules. `folder` is where the agent runs."""
        if found := next(self._out_of_scope(call, folder), None):
            kind, value = found
            yield Alert("scope", CONTAIN, value, f"`{call.name}` reaches the {kind} {value}, which is beyond its scope")
        if not self._rules:
            return
        text = "\n".join([call.text, call.command, *decode_hidden(call.text)])
        for rule in self._rules:
            matched = rule["pattern"].find(text) if "pattern" in rule else call.name
            if matched is not None and fnmatchcase(call.name, rule.get("tool", "*")):
                message = f"`{call.name}` matches the rule `{rule['name']}`"
                yield Alert(rule["name"], rule.get("level", ALERT), matched, message)

    def excuses(self, alert: Alert, call: ParsedCall, agent: str) -> bool:
        """Say whether one of the user's exceptions covers the alert."""
        names = {"rule": alert.rule, "tool": call.name, "agent": agent}
        for exception in self._exceptions:
            if not all(fnmatchcase(name, exception.get(key, "*")) for key, name in names.items()):
                continue
            if "pattern" not in exception or exception["pattern"].find(f"{alert.matched}\n{alert.text}") is not None:
                return True
        return False

    def _out_of_scope(self, call: ParsedCall, folder: str) -> Iterator[tuple[str, str]]:
        """Yield the kind and the name of each thing that the call reaches and the scope does not allow."""
        if "hosts" in self._scope:
            for host in call.hosts:
                if not self.allows_host(host):
                    yield "host", host
        if "paths" in self._scope:
            for path in _paths_outside(call, self._scope["paths"], folder):
                yield "path", path
        if "credentials" in self._scope:
            for name in _credentials_used(call):
                if not any(fnmatchcase(name, allowed) for allowed in self._scope["credentials"]):
                    yield "credential", name


def _paths_outside(call: ParsedCall, allowed: Sequence[str], folder: str) -> Iterator[str]:
    roots = [_absolute(root, folder) for root in allowed]
    base = folder
    if roots and not any(_is_under(folder, root) or root.startswith(folder) for root in roots):
        # The scope is somewhere else altogether, so the tool must take relative paths from a folder of its own.
        base = roots[0].rstrip("*/")
    for path in call.paths:
        # In a command, a word such as `json.tool` is as likely to be no file.
        bare_word = call.command and "/" not in path and not is_secret_file(path)
        if bare_word or path.startswith(_ALWAYS_IN_SCOPE):
            continue
        absolute = _absolute(path, base)
        if not any(_is_under(absolute, root) for root in roots):
            yield path


def _credentials_used(call: ParsedCall) -> list[str]:
    names = [match["name"] for match in secrets.PLACEHOLDER.finditer(call.text) if match["name"]]
    names += secrets.in_environment(dict.fromkeys(_VARIABLES.find_all(call.text), "x"))
    if _SECRET_TOOL.find(call.name):
        names += [text for key, text in call.fields if key in _NAME_KEYS or key.endswith(("_name", "_id"))]
    return names


def _absolute(path: str, folder: str) -> str:
    return posixpath.normpath(posixpath.join(folder, os.path.expanduser(path).replace("\\", "/")))


def _is_under(path: str, root: str) -> bool:
    return f"{path}/".startswith(f"{root.rstrip('*').rstrip('/')}/") or fnmatchcase(path, root)


def _parse_entries(
    entries: Sequence[Mapping[str, Any]], setting: str, required: str, optional: tuple[str, ...]
) -> list[dict[str, Any]]:
    return [
        _parse_entry(entry, f"guardian.{setting} `{entry.get(required, number)}`", required, optional)
        for number, entry in enumerate(entries, 1)
    ]


def _parse_entry(given: Mapping[str, Any], where: str, required: str, optional: tuple[str, ...]) -> dict[str, Any]:
    """Check a rule or an exception, and return it with its pattern compiled."""
    entry = dict(given)
    if unknown := entry.keys() - {required, *optional}:
        raise UsageError(f"{where}: `{min(unknown)}` is not a key. Use: {', '.join((required, *optional))}.")
    for key in {required, *entry} - {"level"}:
        if not isinstance(entry.get(key), str) or not entry[key]:
            raise UsageError(f"{where}: `{key}` must be given, as text.")
    level = entry.get("level", ALERT)
    if type(level) is not int or not NOTED <= level <= STOP_ALL:
        raise UsageError(f"{where}: `level` must be a whole number from 1 to 5.")
    if "pattern" in entry:
        entry["pattern"] = Re2Pattern(entry["pattern"])
        try:
            entry["pattern"].find("")
        except ValueError as error:
            raise UsageError(f"{where}: its pattern is not one that RE2 takes ({error}).") from None
    return entry
