"""A shell command line, split into pipelines of simple commands. Nothing is expanded, and nothing is run."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*+\)|`[^`]*+`"
_DOUBLE_QUOTED = rf'"(?:\\.|{_SUBSTITUTION}|[^"\\])*+"'
_TOKEN = re.compile(
    r"(?P<comment>#[^\n]*)"
    r"|(?P<redirection>(?:\d?(?:<<<|<<-?|>>|>\||[<>]&|[<>](?!\())|&>>?))"
    r"|(?P<operator>\|\||&&|\|&?|[;&\n()])"
    rf"|(?P<word>(?:{_SUBSTITUTION}|[<>]\([^()]*\)|'[^']*+'|{_DOUBLE_QUOTED}|\\.|[^\s|&;<>()])++)",
    re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", re.DOTALL)
# Single quotes are matched so that they are passed over: the shell substitutes nothing inside them.
_INNER_COMMAND = re.compile(rf"""^[^"']*'[^']*'$|({_SUBSTITUTION}|<\([^()]*\))""")
_OUTPUT_REDIRECTIONS = (">", ">>", ">|", "1>", "1>>", "&>", "&>>")


@dataclass
class SimpleCommand:
    """A program with its arguments and redirections."""

    words: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    # The files that take only its errors, or another stream than its output.
    logs: list[str] = field(default_factory=list)
    appends: bool = False
    # The command lines inside `$(…)`, backticks and `<(…)`.
    inner_lines: list[str] = field(default_factory=list)

    def redirect(self, operator: str, target: str) -> None:
        """Note a redirection, unless it is to another stream or from a text."""
        if operator in ("<", "0<"):
            self.inputs.append(target)
        elif operator in _OUTPUT_REDIRECTIONS:
            self.outputs.append(target)
            self.appends = operator.endswith(">>")
        elif operator.endswith(">"):
            self.logs.append(target)


def parse_pipelines(line: str) -> list[list[SimpleCommand]]:
    """Split a command line into its pipelines, in order. The text of a here-document is passed over."""
    pipelines = [[SimpleCommand()]]
    redirection = ""
    document_ends: list[str] = []
    position = 0
    while token := _TOKEN.search(line, position):
        position, text, command = token.end(), token.group(), pipelines[-1][-1]
        if token.lastgroup == "redirection":
            redirection = text
        elif token.lastgroup == "word":
            command.inner_lines += [_inside(inner) for inner in _INNER_COMMAND.findall(text) if inner]
            word = _QUOTED.sub(lambda quoted: "".join(quoted.groups("")), text)
            if redirection in ("<<", "<<-"):
                document_ends.append(word)
            elif redirection:
                command.redirect(redirection, word)
            else:
                command.words.append(word)
            redirection = ""
        elif text in ("|", "|&"):
            pipelines[-1].append(SimpleCommand())
        elif token.lastgroup == "operator":
            while text == "\n" and document_ends:
                position = _end_of_document(line, position, document_ends.pop(0))
            # After a pipe, the pipeline goes on across a line break.
            if command != SimpleCommand():
                pipelines.append([SimpleCommand()])
    return pipelines


def _inside(substitution: str) -> str:
    """Return the command line between a substitution's brackets or backticks."""
    if substitution.startswith("`"):
        return substitution[1:-1]
    return substitution[2:-1]


def _end_of_document(line: str, position: int, last_line: str) -> int:
    """Return the position after the here-document that starts at `position`."""
    end = re.compile(rf"^\t*{re.escape(last_line)}$", re.MULTILINE).search(line, position)
    return end.end() if end else len(line)
