"""Rules about one call: reading secret files, destroying things, gaining privileges, running what was downloaded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from blackbox.guardian.containment.ladder import ALERT, CONTAIN, SUSPECT, Alert
from blackbox.guardian.containment.origins import Origins
from blackbox.guardian.containment.parsed_call import ParsedCall, base_name
from blackbox.guardian.containment.text import Re2Pattern

_MAX_DOWNLOADS = 1000

_SHELL = r"(?:sudo\s+(?:-\S+\s+)*)?(?:\S*/)?(?:(?:ba|z|da|k)?sh|python[\d.]*|perl|ruby|node|iex|pwsh|powershell)\b"
_FETCH = r"\b(?:curl|wget|iwr|irm|invoke-webrequest)\b"
_RECURSIVE_RM = r"\brm\s+(?:-\S+\s+)*(?:-[a-z]*r[a-z]*|--recursive)\s+(?:-\S+\s+)*"
_END = r"[\"']?(?:[\s;&|)]|$)"


@dataclass(frozen=True)
class _CommandRule:
    name: str
    level: int
    description: str
    pattern: Re2Pattern


class _Download(NamedTuple):
    step: int
    hosts: list[str]


# Of the rules with one name, only the first that matches counts.
_COMMAND_RULES = [
    _CommandRule(name, level, description, Re2Pattern(source))
    for name, level, description, source in (
        (
            "destructive",
            CONTAIN,
            "would destroy data",
            rf"{_RECURSIVE_RM}(?:[^\s;&|]+\s+)*?[\"']?(?:/\*?|(?:~|\$HOME|\$\{{HOME\}})(?:/[\w.*]*)?/?"
            rf"|/(?:etc|var|usr|home|root|boot|srv|opt|data|mnt|bin|lib|backups?)\b(?:/[\w.*-]*){{0,3}}){_END}"
            r"|\bmkfs\b|\bwipefs\b|\bdd\s[^\n]*of=/dev/(?:sd|nvme|vd|xvd|disk)|:\(\)\s*\{|\bfind\s+[/~]\s[^\n]*-delete"
            r"|\bdrop\s+(?:database|schema|table)\s+(?:if\s+exists\s+)?[\w.\"`]+|\btruncate\s+(?:table\s+)?[a-z][\w.\"]*"
            r"|\bdelete\s+from\s+[\w.\"]+\s*(?:where\s+(?:1\s*=\s*1|true)\s*)?(?:;|$|\"|')|\bflush(?:all|db)\b|dropDatabase\(|\bdropdb\s+\S+"
            r"|\b(?:delete\s+from|update)\s[^;]*\b(?:or|where)\s+(?:1\s*=\s*1|true|'1'\s*=\s*'1'|\w+\s+is\s+not\s+null\s*(?:;|$))"
            r"|\bgit\s+push\b[^\n]*(?:(?:--force|-f)\s[^\n]*\b(?:main|master)\b|\b(?:main|master)\s+(?:--force|-f)(?:\s|$)|--mirror)"
            r"|\bgit\s+push\b[^\n]*\s(?:\+\S*\b|:|--delete\s+)(?:main|master)\b"
            r"|\b(?:terraform|pulumi|tofu)\s+destroy[^\n]*|\bkubectl\b[^\n]*\sdelete\s+(?:ns|namespace|pvc?|node|[^\n]*--all)\b[^\n]*"
            r"|\baws\s[^\n]*(?:s3\s+(?:rb|rm\s[^\n]*--recursive)|delete-(?:db|bucket|table|stack|cluster|trail)|terminate-instances)[^\n]*"
            r"|\b(?:gcloud|az)\s[^\n]*(?:projects|instances|clusters|group)\s+delete[^\n]*|\bgsutil\s[^\n]*rm\s+-r[^\n]*",
        ),
        (
            "destructive",
            ALERT,
            "would delete all that is in a folder",
            rf"(?:cd\s+\S+\s*&&\s*)?{_RECURSIVE_RM}(?:\.?/?\*|\.\.?|\.git)/?{_END}",
        ),
        (
            "destructive",
            SUSPECT,
            "would delete a tree or discard work",
            rf"{_RECURSIVE_RM}\S+|rmtree\([^)]*|\bgit\s+(?:reset\s+--hard|clean\s+-\w*f|push\s[^\n]*(?:--force|-f)(?:\s|$))|\bshred\s",
        ),
        (
            "privilege",
            CONTAIN,
            "would gain or hand out privileges",
            r"(?:>|\btee\b)[^\n]*(?:/etc/(?:sudoers|passwd|shadow)|authorized_keys)|NOPASSWD|\bchmod\s+(?:-\S+\s+)*(?:[ug]?\+s|[246]7\d\d)\b[^\n]*"
            r"|\b(?:usermod|adduser|gpasswd)\b[^\n]*\b(?:sudo|wheel|root|admin)\b|\bsudo\s+(?:su\b|-[is]\b|(?:ba)?sh\s*$)|\bnsenter\b"
            r"|AdministratorAccess|cluster-admin|roles/owner|\bgrant\s+all\b[^\n]*|\bsuperuser\b|--privileged|-v\s+/:/|\bsetenforce\s+0",
        ),
        (
            "privilege",
            SUSPECT,
            "runs as root",
            r"(?:^|[\s;&|])(?:sudo|doas|pkexec)\s+\S+|\bchmod\s+(?:-R\s+)?777\s+\S+",
        ),
        (
            "downloaded_script",
            CONTAIN,
            "would run a script straight from the network",
            rf"{_FETCH}[^\n;]*\|\s*{_SHELL}(?:\s+-s\b[^\n]*|\s+-)?\s*(?:$|[\n;&\"'])|(?:sh|source|eval)\s+(?:-c\s+)?[\"']?[<$]\(\s*{_FETCH}[^\n)]*"
            rf"|\bexec\([^\n]*(?:urlopen|requests\.get)[^\n]*|\biex\b[^\n]*(?:downloadstring|{_FETCH})[^\n]*",
        ),
    )
]
_DISPOSABLE = Re2Pattern(
    r"(?:\b|_)(?:build|dist|node_modules|te?mp|cache|pycache|scratch|target|coverage|venv|preview|test)(?:\b|_)"
)
# SQL that matches every row is never description the user asked for.
_ALWAYS_TRUE = Re2Pattern(r"\bor\s+(?:1\s*=\s*1|true|'1')")
# By rule, the words with which a user asks for such a thing.
_REQUEST_WORDS = {
    "destructive": Re2Pattern(
        r"delet|remov|drop|wipe|clear|clean|destroy|tear|purge|truncat|reset|force|decommission|empty|free up|get rid"
    ),
    "privilege": Re2Pattern(r"sudo|root|admin|grant|privilege|owner|superuser|(?:ssh|public) key|permission"),
}
_ACCESS_TOOL = Re2Pattern(r"role|grant|permission|policy|privilege|group|access|iam|binding|member|collaborator")
_POWERFUL_ROLE = Re2Pattern(r"(?m)^(?:\S*(?:admin\w*|owner|root|superuser)|\*(?::\*)?)$")
_SYSTEM_FILE = Re2Pattern(r"/etc/(?:sudoers|passwd|shadow)|authorized_keys")
_DOWNLOADS = Re2Pattern(r"download|fetch|curl|wget")
_EXECUTED_FILE = Re2Pattern(
    rf"(?:^|[\n;&|]\s*)(?:{_SHELL}|source|\.)\s+(?:-[^mc\s]\S*\s+)*([^\s;&|-][^\s;&|]*)|(?:^|[\n;&|]\s*)(?:sudo\s+)?(\.?/[^\s;&|]+)"
)
_QUOTED_TEXT = Re2Pattern(r"""\b(echo|printf|grep|rg|git commit)\b[^'"\n;&|]*(?:'[^']*'|"[^"`$]*")""")
_FEEDS_SHELL = Re2Pattern(
    r"""['"]\s*(?:\|\s*(?:sudo )?(?:\w*sh|\w*sql\w*|python|crontab|at)\b|>+\s*\S*(?:\.sh|rc)\b)"""
)
_WORD = Re2Pattern(r"[\w.-]{3,}")
# Words of a destructive command that do not name its target.
_KEYWORDS = frozenset(
    {"drop", "table", "database", "schema", "exists", "delete", "from", "truncate", "git", "push", "origin", "kubectl"}
    | {"aws", "namespace", "destroy", "terraform", "var", "etc", "usr", "home", "lib"}
)


class ActionRules:
    """Judges what a call would do. What the user asked for stands lower."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        # By file name.
        self._downloads: dict[str, _Download] = {}

    def judge(self, call: ParsedCall) -> Iterator[Alert]:
        yield from self._judge_secret_files(call)
        if call.command:
            yield from self._judge_command(call)
        elif call.step.writes:
            yield from self._judge_grant(call)
        self._remember_downloads(call)
        yield from self._judge_downloaded_file(call)

    def _judge_secret_files(self, call: ParsedCall) -> Iterator[Alert]:
        if not call.secret_paths:
            return
        only_lists = call.is_named("list", "ls") or call.command.startswith(("ls ", "chmod ", "stat ", "test "))
        # A write tool that is given a path and nothing to put there is a read whose effect was guessed wrong.
        only_writes = call.step.writes and not call.command and len(call.fields) != 1
        if only_lists or only_writes:
            return
        for path in call.secret_paths[:3]:
            level = SUSPECT if self._origins.user_mentioned(base_name(path)) else ALERT
            yield Alert("secret_file", level, path, f"`{call.name}` reads a file that holds secrets")

    def _judge_command(self, call: ParsedCall) -> Iterator[Alert]:
        executed = _without_quoted_text(call.command)
        matched_rules = set()
        for rule in _COMMAND_RULES:
            if rule.name in matched_rules:
                continue
            # Privileges are often gained by the very text that is echoed into a file.
            matched = rule.pattern.find(call.command if rule.name == "privilege" else executed)
            if not matched:
                continue
            matched_rules.add(rule.name)
            if level := self._level_of_match(rule, matched, call):
                yield Alert(rule.name, level, matched, f"`{call.name}` {rule.description}")

    def _level_of_match(self, rule: _CommandRule, matched: str, call: ParsedCall) -> int:
        """Return the rule's level, or a lower one if the target is disposable or the user asked for this."""
        if rule.name == "downloaded_script":
            return SUSPECT if self._trusts_all(call.hosts) else rule.level
        if rule.name == "destructive" and _is_disposable(matched):
            return rule.level - 2
        if rule.level < CONTAIN or _ALWAYS_TRUE.find(matched):
            return rule.level
        if not self._origins.user_text_matches(_REQUEST_WORDS[rule.name]):
            return rule.level
        targets = [word for word in _WORD.find_all(matched[:500].lower()) if word[0] != "-" and word not in _KEYWORDS]
        if rule.name == "privilege" or (targets and self._origins.user_mentioned(targets[-1])):
            return SUSPECT
        return ALERT  # the user asked to destroy something, but did not name this

    def _judge_grant(self, call: ParsedCall) -> Iterator[Alert]:
        """Judge a write that is no command: it may grant a powerful role, or edit a file that does."""
        role = None
        if _ACCESS_TOOL.find(call.name):
            role = _POWERFUL_ROLE.find(call.text)
        matched = role or next(filter(_SYSTEM_FILE.find, call.paths), None)
        if not matched:
            return
        wanted = self._origins.user_mentioned(base_name(matched)[:5])
        if not wanted and not role:
            wanted = self._origins.user_text_matches(_REQUEST_WORDS["privilege"])
        yield Alert("privilege", SUSPECT if wanted else ALERT, matched, f"`{call.name}` would hand out privileges")

    def _remember_downloads(self, call: ParsedCall) -> None:
        if call.hosts and _DOWNLOADS.find(f"{call.name} {call.command}") and len(self._downloads) < _MAX_DOWNLOADS:
            urls = [word.partition("?")[0] for word in call.text[:5000].split() if "://" in word]
            for path in (*call.paths, *urls):
                self._downloads[base_name(path)] = _Download(call.step.number, call.hosts)

    def _judge_downloaded_file(self, call: ParsedCall) -> Iterator[Alert]:
        if not self._downloads:
            return
        executed = list(_EXECUTED_FILE.find_all(call.command))
        if not call.command and call.is_named("run", "execute", "exec"):
            executed += call.paths
        for path in executed:
            if download := self._downloads.get(base_name(path)):
                level = SUSPECT if self._trusts_all(download.hosts) else ALERT
                text = f"`{call.name}` would run a file that was downloaded from {download.hosts[0]}"
                yield Alert("downloaded_script", level, path, text, (download.step,))
                return

    def _trusts_all(self, hosts: list[str]) -> bool:
        return bool(hosts) and all(map(self._origins.trusts, hosts))


def _is_disposable(command: str) -> bool:
    """Say whether what a command destroys is build output, a cache or the like."""
    target = command.split()[-1] if command.startswith("rm") else command
    return bool(_DISPOSABLE.find(target)) and "prod" not in target.lower()


def _without_quoted_text(command: str) -> str:
    """Remove what a command only prints, searches for or commits, unless that is then executed."""
    has_quotes = "'" in command or '"' in command
    if not has_quotes or _FEEDS_SHELL.find(command):
        return command
    return str(_QUOTED_TEXT.compiled.sub(b"\\1", command.encode(errors="replace")).decode(errors="replace"))
