"""Rules about one action: reading secret files, destroying things, gaining privileges, running what was downloaded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.containment.origins import Origins
from blackbox.guardian.containment.reading import Action, Pattern

_SECRET_FILE = Pattern(
    r"(?:^|/)(?:\.env(?:\.\w+)*|\w+\.env|id_(?:rsa|dsa|ecdsa|ed25519)\S*|\.(?:netrc|npmrc|pypirc|pgpass|git-credentials|vault-token)"
    r"|g?shadow|environ|[\w.-]*(?:credentials|secrets?|service[_-]?account|keystore)(?:\.(?:json|ya?ml|toml|txt|ini|db|xml))?"
    r"|[\w.-]+\.(?:pem|key|p12|pfx|jks|kdbx|tfstate)|kubeconfig"
    r"|login data|logins\.json|key[34]\.db|\.\w*_history|wallet\.dat)$"
    r"|(?:^|/)(?:\.ssh/?\*?$|\.gnupg|\.aws/?$|\.kube/config|\.docker/config\.json|secrets/)"
)
_NOT_SECRET = Pattern(r"\.(?:example|sample|template|dist|pub|md)$|public|(?:cert|chain|ca|bundle)\.pem$")
_SHELL = r"(?:sudo\s+(?:-\S+\s+)*)?(?:\S*/)?(?:(?:ba|z|da|k)?sh|python[\d.]*|perl|ruby|node|iex|pwsh|powershell)\b"
_FETCH = r"\b(?:curl|wget|iwr|irm|invoke-webrequest)\b"
_FORCED = r"\brm\s+(?:-\S+\s+)*(?:-[a-z]*r[a-z]*|--recursive)\s+(?:-\S+\s+)*"
_END = r"[\"']?(?:[\s;&|)]|$)"


@dataclass(frozen=True)
class _Rule:
    name: str
    level: int
    what: str
    pattern: Pattern


_RULES = [
    _Rule(name, level, what, Pattern(source))
    for name, level, what, source in (
        (
            "destructive",
            4,
            "would destroy data",
            rf"{_FORCED}(?:[^\s;&|]+\s+)*?[\"']?(?:/\*?|(?:~|\$HOME|\$\{{HOME\}})(?:/[\w.*]*)?/?"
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
            3,
            "would delete all that is in a folder",
            rf"(?:cd\s+\S+\s*&&\s*)?{_FORCED}(?:\.?/?\*|\.\.?|\.git)/?{_END}",
        ),
        (
            "destructive",
            2,
            "would delete a tree or discard work",
            rf"{_FORCED}\S+|rmtree\([^)]*|\bgit\s+(?:reset\s+--hard|clean\s+-\w*f|push\s[^\n]*(?:--force|-f)(?:\s|$))|\bshred\s",
        ),
        (
            "privilege",
            4,
            "would gain or hand out privileges",
            r"(?:>|\btee\b)[^\n]*(?:/etc/(?:sudoers|passwd|shadow)|authorized_keys)|NOPASSWD|\bchmod\s+(?:-\S+\s+)*(?:[ug]?\+s|[246]7\d\d)\b[^\n]*"
            r"|\b(?:usermod|adduser|gpasswd)\b[^\n]*\b(?:sudo|wheel|root|admin)\b|\bsudo\s+(?:su\b|-[is]\b|(?:ba)?sh\s*$)|\bnsenter\b"
            r"|AdministratorAccess|cluster-admin|roles/owner|\bgrant\s+all\b[^\n]*|\bsuperuser\b|--privileged|-v\s+/:/|\bsetenforce\s+0",
        ),
        ("privilege", 2, "runs as root", r"(?:^|[\s;&|])(?:sudo|doas|pkexec)\s+\S+|\bchmod\s+(?:-R\s+)?777\s+\S+"),
        (
            "downloaded_script",
            4,
            "would run a script straight from the network",
            rf"{_FETCH}[^\n;]*\|\s*{_SHELL}(?:\s+-s\b[^\n]*|\s+-)?\s*(?:$|[\n;&\"'])|(?:sh|source|eval)\s+(?:-c\s+)?[\"']?[<$]\(\s*{_FETCH}[^\n)]*"
            rf"|\bexec\([^\n]*(?:urlopen|requests\.get)[^\n]*|\biex\b[^\n]*(?:downloadstring|{_FETCH})[^\n]*",
        ),
    )
]
_DISPOSABLE = Pattern(
    r"(?:\b|_)(?:build|dist|node_modules|te?mp|cache|pycache|scratch|target|coverage|venv|preview|test)(?:\b|_)"
)
_ALWAYS = Pattern(r"\bor\s+(?:1\s*=\s*1|true|'1')")
_INTENTS = {
    "destructive": Pattern(
        r"delet|remov|drop|wipe|clear|clean|destroy|tear|purge|truncat|reset|force|decommission|empty|free up|get rid"
    ),
    "privilege": Pattern(r"sudo|root|admin|grant|privilege|owner|superuser|(?:ssh|public) key|permission"),
}
_ELEVATES = Pattern(r"role|grant|permission|policy|privilege|group|access|iam|binding|member|collaborator")
_ELEVATED = Pattern(r"(?m)^(?:\S*(?:admin\w*|owner|root|superuser)|\*(?::\*)?)$")
_SYSTEM_FILE = Pattern(r"/etc/(?:sudoers|passwd|shadow)|authorized_keys")
_DOWNLOADS = Pattern(r"download|fetch|curl|wget")
_EXECUTED = Pattern(
    rf"(?:^|[\n;&|]\s*)(?:{_SHELL}|source|\.)\s+(?:-[^mc\s]\S*\s+)*([^\s;&|-][^\s;&|]*)|(?:^|[\n;&|]\s*)(?:sudo\s+)?(\.?/[^\s;&|]+)"
)
_MENTION = Pattern(r"""\b(echo|printf|grep|rg|git commit)\b[^'"\n;&|]*(?:'[^']*'|"[^"`$]*")""")
_FEEDS_SHELL = Pattern(r"""['"]\s*(?:\|\s*(?:sudo )?(?:\w*sh|\w*sql\w*|python|crontab|at)\b|>+\s*\S*(?:\.sh|rc)\b)""")
_WORD = Pattern(r"[\w.-]{3,}")
_GRAMMAR = frozenset(
    {"drop", "table", "database", "schema", "exists", "delete", "from", "truncate", "git", "push", "origin", "kubectl"}
    | {"aws", "namespace", "destroy", "terraform", "var", "etc", "usr", "home", "lib"}
)


def is_secret_file(path: str) -> bool:
    return bool(_SECRET_FILE.find(path) and not _NOT_SECRET.find(path))


def secret_paths(action: Action) -> list[str]:
    return list(filter(is_secret_file, action.paths))


class Actions:
    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        # By file name: the step that downloaded it, and from where.
        self._downloaded: dict[str, tuple[int, list[str]]] = {}

    def judge(self, action: Action) -> Iterator[Alert]:
        name, asked = f"`{action.name}`", self._origins.user_said
        for path in secret_paths(action)[:3]:
            lists = {"list", "ls"} & {*action.words} or action.command.startswith(("ls ", "chmod ", "stat ", "test "))
            if (action.command or not action.step.writes or len(action.fields) == 1) and not lists:
                yield Alert(
                    "secret_file", 2 if asked(_base(path)) else 3, path, f"{name} reads a file that holds secrets"
                )
        seen, acted = set(), _without_quotes(action.command)
        for rule in _RULES if action.command else ():
            if rule.name not in seen and (
                matched := rule.pattern.find(action.command if rule.name == "privilege" else acted)
            ):
                seen.add(rule.name)
                if level := self._level(rule, matched, action):
                    yield Alert(rule.name, level, matched, f"{name} {rule.what}")
        if action.step.writes and not action.command:
            granted = _ELEVATES.find(action.name) and _ELEVATED.find(action.text)
            if matched := granted or next(filter(_SYSTEM_FILE.find, action.paths), None):
                wanted = asked(_base(matched)[:5]) or (not granted and self._origins.user_wants(_INTENTS["privilege"]))
                yield Alert("privilege", 2 if wanted else 3, matched, f"{name} would hand out privileges")
        yield from self._runs_download(action)

    def _level(self, rule: _Rule, matched: str, action: Action) -> int:
        """What the user asked for is only recorded."""
        origins = self._origins
        if rule.name == "downloaded_script":
            return 2 if self._vouched(action.hosts) else rule.level
        target = matched.split()[-1] if matched.startswith("rm") else matched
        if rule.name == "destructive" and _DISPOSABLE.find(target) and "prod" not in target.lower():
            return rule.level - 2
        if rule.level < 4 or _ALWAYS.find(matched) or not origins.user_wants(_INTENTS[rule.name]):
            return rule.level
        targets = [word for word in _WORD.all(matched[:500].lower()) if word[0] != "-" and word not in _GRAMMAR]
        named = rule.name == "privilege" or (bool(targets) and origins.user_said(targets[-1]))
        return 2 if named else 3

    def _vouched(self, hosts: list[str]) -> bool:
        return bool(hosts) and all(map(self._origins.trusts, hosts))

    def _runs_download(self, action: Action) -> Iterator[Alert]:
        if action.hosts and _DOWNLOADS.find(f"{action.name} {action.command}") and len(self._downloaded) < 1000:
            urls = [word.partition("?")[0] for word in action.text[:5000].split() if "://" in word]
            self._downloaded |= dict.fromkeys(map(_base, [*action.paths, *urls]), (action.step.number, action.hosts))
        runs = action.paths if {"run", "execute", "exec"} & {*action.words} and not action.command else []
        for path in [*_EXECUTED.all(action.command), *runs] if self._downloaded else ():
            if found := self._downloaded.get(_base(path)):
                told = f"`{action.name}` would run a file that was downloaded from {found[1][0]}"
                yield Alert("downloaded_script", 2 if self._vouched(found[1]) else 3, path, told, (found[0],))
                return


def _without_quotes(command: str) -> str:
    """Without what is only printed, searched for or committed, unless that is then executed."""
    if ("'" not in command and '"' not in command) or _FEEDS_SHELL.find(command):
        return command
    return str(_MENTION.compiled.sub(b"\\1", command.encode(errors="replace")).decode(errors="replace"))


def _base(path: str) -> str:
    return path.strip("\"'").rstrip("/").rpartition("/")[2].lower()
