"""Confinement by macOS's sandbox. Like Landlock it refuses writes, and it refuses connections too."""

from __future__ import annotations

import ctypes
import json


def profile(scratch: str, *, refuse_writes: bool, loopback: bool) -> str:
    """Return the sandbox's rules, of which the last that matches decides."""
    folder = json.dumps(scratch, ensure_ascii=False)
    rules = [
        "(version 1)",
        "(allow default)",
        "(deny network-outbound)",
        f"(allow network-outbound (remote unix-socket (subpath {folder})))",
        '(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))',
        "(deny signal)",
        "(allow signal (target same-sandbox))",
        "(deny appleevent-send)",
    ]
    if loopback:
        rules.append('(allow network-outbound (remote ip "localhost:*"))')
    if refuse_writes:
        rules.append("(deny file-write*)")
        rules.append(f'(allow file-write* (subpath {folder}) (regex #"^/dev/(null|zero|tty.*|ptmx|fd/.*|std.*)$"))')
    return "\n".join(rules)


def enter(rules: str) -> None:
    error = ctypes.c_char_p()
    if ctypes.CDLL("/usr/lib/libSystem.dylib").sandbox_init(rules.encode(), ctypes.c_uint64(0), ctypes.byref(error)):
        raise OSError((error.value or b"the sandbox did not start").decode(errors="replace"))
