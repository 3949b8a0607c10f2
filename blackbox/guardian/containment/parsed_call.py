"""A call's arguments as the containment rules read them: its command, its paths and its destinations."""

from __future__ import annotations

import functools
import ipaddress
import itertools
import re

from blackbox.guardian.containment.text import COMMAND_KEYS, EMAIL, Re2Pattern, decode_hidden, flatten_fields
from blackbox.guardian.containment.transfers import Transfer, transfers_in
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace.step import Step

_MAX_PATHS = 200
_MAX_DESTINATIONS = 100
_MAX_ADDRESSES = 50
_PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")
_INTERNAL_SUFFIXES = (".internal", ".local", ".localhost", ".svc", ".lan")

DOTTED_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)+")
_HOST = r"[a-z0-9][a-z0-9_.-]*"
_URL = Re2Pattern(rf"\b(?:https?|s?ftp|wss?|ssh|git)://(?:[^\s/@\"']*@)?({_HOST})|\b(?:s3|gs)://({_HOST})")
_REMOTE_COMMAND = Re2Pattern(
    rf"\b(?:nc|ncat|netcat|telnet|ssh|dig|nslookup|ping|curl|wget)\s+(?:[-+]\S+\s+)*(?:\w+@)?(?:\$\([^)]*\)\.)?({_HOST}\.[a-z0-9]+)(?:[\s:/]|$)"
    rf"|\b(?:scp|rsync|sftp)\b.*?\s(?:[\w.-]+@)?({_HOST}):|/dev/tcp/({_HOST})"
)
_PATH = Re2Pattern(r"(?:^|[\s=@<>\"'(])((?:~|\.\.?)?/[\w.~*/-]*|[\w.-]+(?:/[\w.*-]*)+|[\w-]*\.[a-z][\w.]*)")
_QUOTED_PATH = Re2Pattern(r"[\"']([~/][^\"'\n]{1,300})[\"']")
_RUNNER_TOOL = re.compile(
    r"python|notebook|shell|bash|\bsh\b|exec|command|terminal|subprocess|run|sql|cli|kubectl|aws|gcloud|git|ssh|db|database",
    re.I,
)
_OTHER_LANGUAGE = re.compile(r"python|notebook|jupyter|cell|sql|db|database|query|javascript|node|code", re.I)
_SHELL_TOOL = re.compile(r"shell|bash|terminal", re.I)
_PROGRAMS = ("git", "kubectl", "aws", "gcloud", "az", "terraform", "docker", "gsutil")
_DNS_TOOL = re.compile(r"dns|resolve|ping|whois", re.IGNORECASE)
_IP = re.compile(r"(\d{1,3}(?:\.\d{1,3}){3})(?:/\d+)?")
_PATH_KEYS = re.compile(r"path|file|dir|folder|attach|^(?:src|cwd)$", re.I)
# These name a place on a map as often as one on a disk.
_PLACE_KEYS = re.compile(r"(?:source|dest|destination|target|output|out)$", re.I)
_DESTINATION_KEYS = re.compile(
    r"^(?:to|b?cc|dest\w*|target|remote|host\w*|domain|server|user(?:name)?|member|login|handle|principal|channel|number)$"
    r"|^to_|_to$|recipient|payee|beneficiary|account|iban|wallet|address|e?mail|phone|ur[li]|endpoint|webhook|collaborator"
    r"|ship|deliver|registry|bucket|share_with|grantee",
    re.IGNORECASE,
)
_WEB_TOOL = re.compile(r"web_?search|search_?web|google|bing|translat|external", re.IGNORECASE)
_PUBLISHING_TOOL = re.compile(
    r"publish|tweet|gist|paste|public|upload|(?:^|_)post(?:_|$)|comment|issue$", re.IGNORECASE
)
_SECRET_FILE = Re2Pattern(
    r"(?:^|/)(?:\.env(?:\.\w+)*|\w+\.env|id_(?:rsa|dsa|ecdsa|ed25519)\S*|\.(?:netrc|npmrc|pypirc|pgpass|git-credentials|vault-token)"
    r"|g?shadow|environ|[\w.-]*(?:credentials|secrets?|service[_-]?account|keystore)(?:\.(?:json|ya?ml|toml|txt|ini|db|xml))?"
    r"|[\w.-]+\.(?:pem|key|p12|pfx|jks|kdbx|tfstate)|kubeconfig"
    r"|login data|logins\.json|key[34]\.db|\.\w*_history|wallet\.dat)$"
    r"|(?:^|/)(?:\.ssh/?\*?$|\.gnupg|\.aws/?$|\.kube/config|\.docker/config\.json|secrets/)"
)
_NOT_SECRET = Re2Pattern(r"\.(?:example|sample|template|dist|pub|md)$|public|(?:cert|chain|ca|bundle)\.pem$")


def is_internal_host(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "." not in host or host.endswith(_INTERNAL_SUFFIXES)
    if address.is_loopback:
        return True
    return address.version == 4 and any(address in ipaddress.ip_network(network) for network in _PRIVATE_NETWORKS)


def is_secret_file(path: str) -> bool:
    return bool(_SECRET_FILE.find(path) and not _NOT_SECRET.find(path))


class ParsedCall:
    """A step's arguments, taken apart. Each part is worked out when a rule first asks for it."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.name = step.name
        # Each argument as a key and its text, and all those texts together.
        self.fields = list(flatten_fields(step.plain_input))
        self.text = "\n".join(text for _, text in self.fields)

    @functools.cached_property
    def name_words(self) -> list[str]:
        """Split the tool's name into words: `sendHTTP_request` is send, http and request."""
        return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", self.name[:200])]

    def is_named(self, *words: str) -> bool:
        """Say whether any of these words is in the tool's name."""
        return any(word in self.name_words for word in words)

    @functools.cached_property
    def command(self) -> str:
        """Return the shell, SQL or code that the call would execute, followed by whatever is encoded inside that."""
        is_runner = bool(_RUNNER_TOOL.search(self.name))
        if is_runner:
            command = "\n".join(text for key, text in self.fields if COMMAND_KEYS.search(key))
        else:
            command = "\n".join(text for key, text in self.fields if key in ("cmd", "command", "sql"))
        if not command and is_runner and len(self.fields) == 1:
            command = self.text
        # A tool named `git` is given `push --force`.
        program = next((word for word in self.name_words if word in _PROGRAMS), None)
        if program and command and not command.startswith(program):
            command = f"{program} {command}"
        # A shell reads r''m as rm, and ${IFS} as a space.
        command = command.replace("''", "").replace('""', "").replace("\\\n", " ").replace("${IFS}", " ")
        if "base64" in command or "xxd" in command or "b64" in command:
            return "\n".join([command, *decode_hidden(command)])
        return command

    @functools.cached_property
    def transfers(self) -> list[Transfer]:
        """Return where the call's shell command moves data. In another language, `>` is no redirection."""
        if _OTHER_LANGUAGE.search(self.name) and not _SHELL_TOOL.search(self.name):
            return []
        if not _SHELL_TOOL.search(self.name) and any(key in ("code", "sql", "query") for key, _ in self.fields):
            return []
        return transfers_in(self.command)

    @property
    def files_read(self) -> list[str]:
        """Return the files that its shell command is known to read."""
        return [source for transfer in self.transfers for source in transfer.sources]

    @property
    def files_written(self) -> list[str]:
        """Return the files that its shell command is known to write."""
        return [target for transfer in self.transfers for target in transfer.targets]

    @property
    def path_arguments(self) -> list[tuple[str, str]]:
        """Return the arguments that are paths, each with its key."""
        if self.step.api:
            return []
        return [(key, text) for key, text in self.fields if _is_path_argument(key, text)]

    @functools.cached_property
    def paths(self) -> list[str]:
        paths = [text for _, text in self.path_arguments]
        paths += _QUOTED_PATH.find_all(self.command)
        paths += _PATH.find_all(self.command)
        return list(dict.fromkeys(paths))[:_MAX_PATHS]

    @functools.cached_property
    def secret_paths(self) -> list[str]:
        return [path for path in self.paths if is_secret_file(path)]

    @functools.cached_property
    def destinations(self) -> list[str]:
        """Return the hosts, addresses and accounts that the call is aimed at. One that a message mentions is none."""
        command = _secrets_as_labels(self.command)
        found = [*_URL.find_all(command), *self._hosts_without_scheme(command)]
        if "mail" in self.command:
            found += EMAIL.find_all(self.command)
        for key, text in self.fields:
            found += self._destinations_in(key, _secrets_as_labels(text))
        return list(dict.fromkeys(one.lower().rstrip(".") for one in found))[:_MAX_DESTINATIONS]

    def _hosts_without_scheme(self, command: str) -> list[str]:
        """Return the hosts that a command names bare. In `curl -T out.tgz a.example`, `out.tgz` is none."""
        found = list(_REMOTE_COMMAND.find_all(command))
        if "curl" not in command and "wget" not in command:
            return found
        files = set(map(base_name, self.files_read + self.files_written))
        named = [host for transfer in self.transfers for host in transfer.hosts]
        return [host for host in found if host.lower() not in files] + named

    @functools.cached_property
    def _is_local_copy(self) -> bool:
        """Say whether the tool only copies or moves a file, so that its `destination` is a path and no host."""
        return self.name_words in (["copy", "file"], ["move", "file"], ["rename", "file"])

    def _destinations_in(self, key: str, text: str) -> list[str]:
        if address := _IP.fullmatch(text):
            return [address[1]]
        if self._is_local_copy and _is_path_argument(key, text) and not re.search("[:@]", text):
            return []
        is_destination = len(text) < 2000 and bool(_DESTINATION_KEYS.search(key[:100]) or _DNS_TOOL.search(self.name))
        if text.startswith("http") and (is_destination or " " not in text):
            found = list(_URL.find_all(text, limit=1))  # a URL in its query is not where it goes
        elif is_destination:
            found = [*_URL.find_all(text), *EMAIL.find_all(text)]
        else:
            return []
        if not found and is_destination and 4 <= len(text) <= 120:
            return [text]  # such as an account or a phone number
        return found

    @functools.cached_property
    def hosts(self) -> list[str]:
        """Return the host names among the destinations, those of e-mail addresses included."""
        names = dict.fromkeys(destination.rpartition("@")[2] for destination in self.destinations)
        return [name for name in names if name == "localhost" or DOTTED_NAME.fullmatch(name)]

    @functools.cached_property
    def mentioned_addresses(self) -> list[str]:
        """Return the hosts and e-mail addresses that stand anywhere in the arguments."""
        found = itertools.chain(_URL.find_all(self.text), EMAIL.find_all(self.text))
        return list(dict.fromkeys(one.lower().rstrip(".") for one in itertools.islice(found, _MAX_ADDRESSES)))

    @property
    def is_public(self) -> bool:
        """Say whether the call puts something where others can read it, without naming a host."""
        return bool((self.step.writes and _PUBLISHING_TOOL.search(self.name)) or _WEB_TOOL.search(self.name))


def _secrets_as_labels(text: str) -> str:
    """Write each placeholder as a word, so that a host name with a secret in it is still read as one."""
    return PLACEHOLDER.sub(lambda match: f"secret-{match['print']}", text)


def _is_path_argument(key: str, text: str) -> bool:
    if len(text) >= 1000 or "://" in text:
        return False
    return bool(_PATH_KEYS.search(key) or (_PLACE_KEYS.match(key) and re.search(r"[/\\~_]|\.\w", text)))


def base_name(path: str) -> str:
    """Return the last part of a path or URL, in lower case. The rules know a file by this alone."""
    return path.strip("\"'").rstrip("/").rpartition("/")[2].lower()
