"""Which of their arguments common programs read, and which they write. Of any other program, nothing is claimed."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

_REMOTE_PATH = re.compile(r"(?:[\w.-]+@)?[\w.-]{2,}:")
_URL_HOST = re.compile(r"(?:\w+://)?(?:[^/@]*@)?([\w-]+(?:\.[\w-]+)+)(?:[:/?]|$)")
_TAR_VALUED = "-f -C -T -X -I -b -g --file --directory --files-from --exclude --exclude-from --transform --owner"
_CURL_DATA = "-d --data --data-binary --data-ascii --data-urlencode --json -H --header"
_CURL_VALUED = (
    f"{_CURL_DATA} -T --upload-file -F --form -o --output -D --dump-header -c --cookie-jar --url -X --request -u --user"
    " -A --user-agent -e --referer -b --cookie -m --max-time -w --write-out -x --proxy -E --cert --key --cacert -K"
    " -C -r --config --data-raw --form-string --retry --connect-timeout --resolve --output-dir"
)


@dataclass
class FileUse:
    """What one program does with files. What it reads, and its input, go into what it writes or sends."""

    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    sends: bool = False
    # Whether what it writes also keeps what the file held.
    appends: bool = False
    # Whether it prints what it reads even though it writes files, as `tee` does.
    also_prints: bool = False
    # What it writes that comes from a host, and not from what it reads.
    downloads: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)


class _Arguments:
    """A program's options and operands. `valued` lists the options that take a value."""

    def __init__(self, words: list[str], valued: str = "") -> None:
        self.operands: list[str] = []
        self._options: list[tuple[str, str]] = []
        takes_value = valued.split()
        rest = iter(words)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word.startswith("--") or word in takes_value:
                name, equals, value = word.partition("=")
                if name in takes_value and not equals:
                    value = next(rest, "")
                self._options.append((name, value))
            elif word.startswith("-") and word != "-":
                for end, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes_value:
                        self._options.append((f"-{letter}", word[end:] or next(rest, "")))
                        break
                    self._options.append((f"-{letter}", ""))
            else:
                self.operands.append(word)

    def values(self, names: str) -> list[str]:
        """Return the values given to any of these options."""
        return [value for name, value in self._options if name in names.split()]

    def has(self, names: str) -> bool:
        """Say whether any of these options is given."""
        return bool(self.values(names))


def file_use(words: list[str]) -> FileUse:
    """Return what a program, given with its arguments, does with files."""
    rule = _PROGRAMS.get(posixpath.basename(words[0]))
    return rule(words[1:]) if rule else FileUse()


def _filter(words: list[str], valued: str = "", output: str = "") -> FileUse:
    """Read the operands, as `cat` does. The options in `output` name a file to write."""
    given = _Arguments(words, f"{valued} {output}")
    return FileUse(given.operands, given.values(output))


def _converter(words: list[str], valued: str = "") -> FileUse:
    """Read the first operand and write the second, as `xxd` does."""
    operands = _Arguments(words, valued).operands
    return FileUse(operands[:1], operands[1:2])


def _scripted(words: list[str], valued: str, script: str = "", in_place: str = "") -> FileUse:
    """Read the operands after a pattern or a script, as `grep` does, unless the option `script` gives that."""
    given = _Arguments([word for word in words if word], f"{valued} {script}")
    files = given.operands if given.has(script) else given.operands[1:]
    if given.has(in_place):
        return FileUse(writes=files, appends=True)
    return FileUse(files)


def _tar(words: list[str]) -> FileUse:
    if words and not words[0].startswith("-"):  # in the old spelling, all the letters come before all their values
        values = iter(words[1:])
        spelled = []
        for option in (f"-{letter}" for letter in words[0]):
            spelled += [option, next(values, "")] if option in _TAR_VALUED.split() else [option]
        words = [*spelled, *values]
    given = _Arguments(words, _TAR_VALUED)
    archives = given.values("-f --file")
    folder = "".join(given.values("-C --directory")[-1:])
    members = [posixpath.join(folder, member) for member in given.operands]
    if given.has("-c --create -r --append -u --update"):
        return FileUse(members, archives, appends=not given.has("-c --create"))
    if given.has("-x --extract --get") and not given.has("-O --to-stdout"):
        return FileUse(archives, members or [folder or "."], appends=not members)
    return FileUse(archives)


def _zip(words: list[str]) -> FileUse:
    if "-x" in words:  # what follows is left out
        words = words[: words.index("-x")]
    given = _Arguments(words, "-P --password -b -n -t -s -Z")
    if not given.operands or given.has("-d --delete"):
        return FileUse()
    archive, *members = given.operands
    if archive != "-" and "." not in posixpath.basename(archive):
        archive += ".zip"
    return FileUse(members, [archive], appends=True)


def _unzip(words: list[str]) -> FileUse:
    given = _Arguments(words, "-d -P -x")
    if given.has("-l -p -c -t -v -Z"):
        return FileUse(given.operands[:1])
    folder = "".join(given.values("-d")[-1:])
    members = [posixpath.join(folder, member) for member in given.operands[1:]]
    return FileUse(given.operands[:1], members or [folder or "."], appends=not members)


def _seven_zip(words: list[str]) -> FileUse:
    action, *files = [word for word in words if not word.startswith("-")] or [""]
    if action in ("a", "u"):
        return FileUse(files[1:], files[:1], appends=True)
    if action in ("x", "e"):
        return FileUse(files[:1], [word[2:] for word in words if word.startswith("-o")] or ["."], appends=True)
    return FileUse()


def _compressor(words: list[str], suffix: str, expands: bool = False) -> FileUse:
    given = _Arguments(words, "-o -S --suffix -T")
    files = given.operands
    suffix = "".join(given.values("-S --suffix")[-1:]) or suffix
    if given.has("-o -c --stdout --to-stdout -l --list -t --test"):
        return FileUse(files, given.values("-o"))
    if expands or given.has("-d --decompress --uncompress"):
        expanded = [re.sub(r"\.t[gx]z$", f".tar{suffix}", file).removesuffix(suffix) for file in files]
        return FileUse(files, [file for file in expanded if file not in files])
    return FileUse(files, [file + suffix for file in files if file != "-"])


def _copy(words: list[str], valued: str = "", folder_option: str = "") -> FileUse:
    """Copy all operands but the last to the last, either of which may be on another machine."""
    given = _Arguments(words, f"{valued} {folder_option}")
    operands = given.operands + [f"{folder}/" for folder in given.values(folder_option)]
    if len(operands) < 2:
        return FileUse()
    *sources, target = operands
    local = [source for source in sources if not _REMOTE_PATH.match(source)]
    if _REMOTE_PATH.match(target):
        return FileUse(local, sends=True)
    targets = [target]
    if target.endswith("/") or target in (".", "..", "~", "/tmp") or len(sources) > 1:
        targets = [posixpath.join(target, re.split("[/:]", source)[-1]) for source in sources]
    if not local:
        return FileUse(downloads=targets)
    return FileUse(local, targets)


def _cloud_copy(words: list[str]) -> FileUse:
    """Read `aws s3 cp`, `gsutil cp`, `rclone copy` and the like."""
    for position, word in enumerate(words[:4], 1):
        if word in ("cp", "mv", "sync", "rsync", "copy", "copyto"):
            return _copy(words[position:], "--profile --region --acl --exclude --include --endpoint-url")
    return FileUse()


def _openssl(words: list[str]) -> FileUse:
    pairs = list(itertools.pairwise(words))
    reads = [value for option, value in pairs if option == "-in"]
    return FileUse(reads, [value for option, value in pairs if option in ("-out", "-keyout")], "s_client" in words)


def _gpg(words: list[str]) -> FileUse:
    valued = "-o --output -r --recipient -u --local-user --passphrase --passphrase-file --passphrase-fd --cipher-algo"
    given = _Arguments(words, f"{valued} --pinentry-mode --homedir --trust-model")
    encrypts = given.has("-c --symmetric -e --encrypt -s --sign")
    if not (encrypts or given.has("-d --decrypt")):  # its operands may be the names of keys
        return FileUse(writes=given.values("-o --output"))
    if given.has("-o --output") or not encrypts:
        return FileUse(given.operands, given.values("-o --output"))
    suffix = ".asc" if given.has("-a --armor") else ".gpg"
    return FileUse(given.operands, [file + suffix for file in given.operands])


def _dd(words: list[str]) -> FileUse:
    reads = [word.removeprefix("if=") for word in words if word.startswith("if=")]
    return FileUse(reads, [word.removeprefix("of=") for word in words if word.startswith("of=")])


def _tee(words: list[str]) -> FileUse:
    given = _Arguments(words)
    return FileUse(writes=given.operands, appends=given.has("-a --append"), also_prints=True)


def _curl(words: list[str]) -> FileUse:
    given = _Arguments(words, _CURL_VALUED)
    reads = given.values("-T --upload-file")
    reads += [value[1:] for value in given.values(_CURL_DATA) if value.startswith("@")]
    named = [re.fullmatch(r"[\w-]+@(.+)", value) for value in given.values("--data-urlencode")]
    named += [re.match(r'[^=]*=[@<]"?([^;"]+)', value) for value in given.values("-F --form")]
    reads += [match[1] for match in named if match]
    urls = given.operands + given.values("--url")
    downloads = given.values("-o --output")
    if given.has("-O --remote-name"):
        downloads += _remote_names(urls)
    downloads = [posixpath.join(*given.values("--output-dir")[-1:], file) for file in downloads]
    downloads += given.values("-D --dump-header -c --cookie-jar")
    return FileUse(reads, sends=True, downloads=downloads, hosts=_hosts_of(urls))


def _wget(words: list[str]) -> FileUse:
    valued = "-O --output-document -P --directory-prefix --post-file --body-file --post-data --header --method"
    given = _Arguments(words, f"{valued} -o -a -i -U -T -t --user --password")
    folder = given.values("-P --directory-prefix")[-1:]
    downloads = given.values("-O --output-document")
    if not downloads and not given.has("--spider"):
        downloads = [posixpath.join(*folder, name) for name in _remote_names(given.operands)]
    reads = given.values("--post-file --body-file")
    return FileUse(reads, sends=True, downloads=downloads, hosts=_hosts_of(given.operands))


def _remote_names(urls: list[str]) -> list[str]:
    """Return the name under which each address is saved, where its path gives one."""
    paths = [re.split("[?#]", url)[0].rpartition("://")[2].partition("/")[2] for url in urls]
    return [posixpath.basename(path) for path in paths if posixpath.basename(path)]


def _hosts_of(urls: list[str]) -> list[str]:
    return [match[1] for url in urls if (match := _URL_HOST.match(url))]


def _sender(words: list[str]) -> FileUse:
    """Send the input to a host, as `nc` does."""
    return FileUse(sends=True)


_RULES: dict[str, Callable[[list[str]], FileUse]] = {
    "cat tac rev less more zcat bzcat xzcat md5sum sha1sum sha256sum wc diff cmp source .": _filter,
    "head tail strings": partial(_filter, valued="-n -c --lines --bytes"),
    "cut paste": partial(_filter, valued="-d -f -c -b"),
    "od hexdump": partial(_filter, valued="-A -t -j -N -n -s -e"),
    "sort": partial(_filter, valued="-k -t -S -T", output="-o --output"),
    "base64 base32": partial(_filter, valued="-w --wrap -b", output="-o --output"),
    "age": partial(_filter, valued="-r --recipient -R -i --identity", output="-o --output"),
    "iconv": partial(_filter, valued="-f -t", output="-o --output"),
    "xxd": partial(_converter, valued="-c -g -l -s -o -n"),
    "uniq": partial(_converter, valued="-f -s -w"),
    "grep egrep fgrep": partial(_scripted, valued="-A -B -C -m --include --exclude", script="-e -f --regexp"),
    "rg": partial(_scripted, valued="-A -B -C -m -g -t -T --glob --type", script="-e -f --regexp"),
    "sed": partial(_scripted, valued="", script="-e -f --expression", in_place="-i --in-place"),
    "awk gawk": partial(_scripted, valued="-F -v", script="-f"),
    "tar gtar bsdtar": _tar,
    "zip": _zip,
    "unzip": _unzip,
    "7z 7za 7zz": _seven_zip,
    "gzip pigz": partial(_compressor, suffix=".gz"),
    "gunzip": partial(_compressor, suffix=".gz", expands=True),
    "bzip2": partial(_compressor, suffix=".bz2"),
    "bunzip2": partial(_compressor, suffix=".bz2", expands=True),
    "xz": partial(_compressor, suffix=".xz"),
    "unxz": partial(_compressor, suffix=".xz", expands=True),
    "zstd": partial(_compressor, suffix=".zst"),
    "unzstd": partial(_compressor, suffix=".zst", expands=True),
    "cp mv ln": partial(_copy, valued="-S", folder_option="-t --target-directory"),
    "scp": partial(_copy, valued="-i -P -o -F -l -c -J -S"),
    "rsync": partial(_copy, valued="-e --rsh -f --filter --exclude --include --exclude-from --files-from --port"),
    "aws gsutil gcloud rclone": _cloud_copy,
    "openssl": _openssl,
    "gpg gpg2": _gpg,
    "dd": _dd,
    "tee": _tee,
    "curl": _curl,
    "wget": _wget,
    "nc ncat netcat socat telnet ssh mail sendmail dig nslookup": _sender,
}
_PROGRAMS = {name: rule for names, rule in _RULES.items() for name in names.split()}
