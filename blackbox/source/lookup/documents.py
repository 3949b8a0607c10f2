"""The texts and the settings in a file that is not Python: YAML, JSON, TOML, INI, or any other taken as it stands."""

from __future__ import annotations

import contextlib
import json
import re
import tomllib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import yaml

from blackbox.source.lookup.passage import Span
from blackbox.source.lookup.written import Run, Written, unescaped, verbatim
from blackbox.trace.source import LINE_END

_STRING = r'"(?:\\.|[^"\\\r\n])*"'
_JSON_TOKEN = re.compile(rf"(?P<key>{_STRING})\s*:\s*|(?P<string>{_STRING})|[{{}}]")
_TOML_STRING = rf"""\"\"\"(?:\\.|[^\\])*?\"{{3,5}}|'''.*?'{{3,5}}|{_STRING}|'[^'\r\n]*'"""
_TOML_TOKEN = re.compile(
    rf"""#[^\r\n]*|^[ \t]*\[\[?(?P<table>[\w. -]+)\]|(?P<key>[\w.-]+|{_STRING})[ \t]*=[ \t]*"""
    rf"|(?P<string>{_TOML_STRING})",
    re.MULTILINE | re.DOTALL,
)
_TOML_VALUE = re.compile(
    rf"""{_TOML_STRING}|\[(?:{_TOML_STRING}|[^\]"'])*+\]|\{{(?:{_TOML_STRING}|[^}}"'])*+\}}|[^\s,}}#]+""", re.DOTALL
)
_INI_LINE = re.compile(
    r"^\[(?P<table>[^\]\r\n]+)\]|^(?P<key>[\w.-]+)[ \t]*[=:][ \t]*(?P<value>[^\r\n]*\S)", re.MULTILINE
)
_COMMENT_LINE = re.compile(r"^[ \t]*[#;][^\r\n]*", re.MULTILINE)
_HTML_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_FRONT_MATTER = re.compile(r"---\r?\n.*?\n(?=---\r?\n)", re.DOTALL)
_NODE_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")


class Entry(NamedTuple):
    """A key of a file, with its value."""

    file: str
    # The keys that lead to it, and last its own.
    keys: tuple[str, ...]
    value: Any
    span: Span


class DataFile:
    def __init__(self, path: str, source: str) -> None:
        self.texts: list[Written] = []
        self.entries: list[Entry] = []
        self._path = path
        self._source = source
        self._yaml_seen: set[int] = set()
        readers: dict[str, Callable[[], None]] = {
            ".json": self._read_json,
            ".toml": self._read_toml,
            ".yaml": self._read_yaml,
            ".yml": self._read_yaml,
            ".ini": self._read_ini,
            ".cfg": self._read_ini,
        }
        readers.get(PurePosixPath(path).suffix.lower(), self._read_prose)()

    def _add_text(self, runs: list[Run], **fields: Any) -> None:
        self.texts.append(Written(self._path, runs, **fields))

    def _add_all_but(self, comments: re.Pattern[str]) -> None:
        runs = []
        position = 0
        for comment in comments.finditer(self._source):
            runs.append(verbatim(self._source, position, comment.start()))
            position = comment.end()
        self._add_text([*runs, verbatim(self._source, position, len(self._source))])

    def _read_prose(self) -> None:
        self._add_all_but(_HTML_COMMENT)
        for comment in _HTML_COMMENT.finditer(self._source):  # a model is sent these too, unless code takes them out
            self._add_text([verbatim(self._source, *comment.span())], describes="")
        if front := _FRONT_MATTER.match(self._source):
            with contextlib.suppress(yaml.YAMLError):
                self._read_node(yaml.compose(front.group(), yaml.SafeLoader), (), with_texts=False)

    def _read_ini(self) -> None:
        self._add_all_but(_COMMENT_LINE)
        table = ""
        for line in _INI_LINE.finditer(self._source):
            table = line["table"] or table
            if line["key"]:
                self.entries.append(Entry(self._path, (table, line["key"]), line["value"], Span(*line.span("value"))))

    def _read_json(self) -> None:
        """Read it token by token, since what is kept of a file of records need not parse."""
        keys: list[str] = []
        for token in _JSON_TOKEN.finditer(self._source):
            if token["string"]:
                self._add_text(unescaped(self._source, token.start() + 1, token.end() - 1))
            elif token["key"]:
                keys[-1:] = [token["key"][1:-1]]
                with contextlib.suppress(ValueError, RecursionError):
                    value, end = json.JSONDecoder().raw_decode(self._source, token.end())
                    self.entries.append(Entry(self._path, tuple(keys), value, Span(token.end(), end)))
            elif token.group() == "{":
                keys.append("")
            else:
                del keys[-1:]

    def _read_toml(self) -> None:
        table: list[str] = []
        for token in _TOML_TOKEN.finditer(self._source):
            if string := token["string"]:
                quotes = 3 if string.startswith(('"""', "'''")) else 1
                inside = (self._source, token.start() + quotes, token.end() - quotes)
                self._add_text(unescaped(*inside) if string[0] == '"' else [verbatim(*inside)])
            elif token["table"]:
                table = token["table"].strip().split(".")
            elif token["key"] and (written := _TOML_VALUE.match(self._source, token.end())):
                keys = (*table, *token["key"].strip('"').split("."))
                with contextlib.suppress(tomllib.TOMLDecodeError):
                    value = tomllib.loads(f"value = {written.group()}")["value"]
                    self.entries.append(Entry(self._path, keys, value, Span(*written.span())))

    def _read_yaml(self) -> None:
        try:
            documents = list(yaml.compose_all(self._source, yaml.SafeLoader))
        except (yaml.YAMLError, RecursionError):  # such as a template that makes YAML
            self._add_all_but(_COMMENT_LINE)
            return
        for document in documents:
            self._read_node(document, (), with_texts=True)

    def _read_node(self, node: yaml.Node | None, keys: tuple[str, ...], *, with_texts: bool) -> None:
        if node is None or id(node) in self._yaml_seen:  # an alias
            return
        self._yaml_seen.add(id(node))
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                inner = (*keys, str(key.value) if isinstance(key, yaml.ScalarNode) else "")
                self.entries.append(Entry(self._path, inner, _value_of(value), self._span_of(value)))
                self._read_node(value, inner, with_texts=with_texts)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._read_node(item, keys, with_texts=with_texts)
        elif isinstance(node, yaml.ScalarNode) and with_texts:
            self._add_text(self._scalar_runs(node), filler="" if node.style else '""')

    def _span_of(self, node: yaml.Node) -> Span:
        start, last = node.start_mark.index, node
        while isinstance(last, yaml.CollectionNode) and last.value and not last.flow_style:
            inner = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
            if inner.start_mark.index <= last.start_mark.index:  # an alias
                break
            last = inner
        properties = _NODE_PROPERTIES.match(self._source, start, last.end_mark.index)
        return Span(properties.end() if properties else start, last.end_mark.index)

    def _scalar_runs(self, node: yaml.ScalarNode) -> list[Run]:
        source = self._source
        start, end = self._span_of(node)
        if node.style == '"':
            return unescaped(source, start + 1, end - 1)
        if node.style == "'":
            runs = []
            start, end = start + 1, end - 1
            while (double := source.find("''", start, end)) >= 0:
                runs += [verbatim(source, start, double), Run("'", double, double + 2)]
                start = double + 2
            return [*runs, verbatim(source, start, end)]
        if node.style:  # a block, which starts on the next line
            line_end = LINE_END.search(source, start, end)
            start = line_end.end() if line_end else end
        return [verbatim(source, start, end)]


def _value_of(node: yaml.Node, depth: int = 2) -> Any:
    """Return a node's value, as deep as a setting goes."""
    if isinstance(node, yaml.ScalarNode):
        try:
            return yaml.SafeLoader("").construct_object(node)
        except (yaml.YAMLError, ValueError):
            return node.value
    if not depth:
        return None
    if isinstance(node, yaml.SequenceNode):
        return [_value_of(item, depth - 1) for item in node.value]
    return {key.value: _value_of(item, depth - 1) for key, item in node.value if isinstance(key, yaml.ScalarNode)}
