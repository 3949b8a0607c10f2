"""What the benchmarks share: a zero-latency model in another process, and a way to report against targets."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(BaseHTTPRequestHandler):
    """Asks for the next page. It does not parse the request, so its own cost stays out of the ratios."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers["content-length"]))
        turn = sent.count(b'"tool_call_id"')
        function = {"name": "read_page", "arguments": json.dumps({"page": turn})}
        call = {"id": f"call_{os.urandom(12).hex()}", "type": "function", "function": function}
        choice = {
            "index": 0,
            "finish_reason": "tool_calls",
            "message": {"role": "assistant", "content": None, "tool_calls": [call]},
        }
        usage = {"prompt_tokens": len(sent) // 4, "completion_tokens": 12, "total_tokens": len(sent) // 4 + 12}
        head = {
            "id": f"chatcmpl-{os.urandom(14).hex()}",
            "object": "chat.completion",
            "created": 1,
            "model": "gpt-4o-mini",
        }
        data = json.dumps(head | {"choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args: object) -> None:
        pass


@contextlib.contextmanager
def model_server() -> Iterator[str]:
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.terminate()


@contextlib.contextmanager
def new_store() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BLACKBOX_DIR"] = folder
        yield Path(folder)


def add_copies(trace, count: int) -> None:
    from blackbox.store import Store
    from blackbox.store.blobs import BlobWriter
    from blackbox.store.writer import write_whole

    with Store().open(write=True) as connection:
        blobs = BlobWriter(connection)
        for _ in range(count):
            trace.id = os.urandom(6).hex()
            trace.events[0] = trace.head.replace(id=trace.id)
            write_whole(connection, blobs, trace)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def converse(folder: Path, url: str, *arguments: object, python=sys.executable, around=(), **env: str) -> dict:
    """Run conversation.py in a new process."""
    folder.mkdir(parents=True, exist_ok=True)
    command = [*around, python, shutil.copy(Path(__file__).with_name("conversation.py"), folder), *map(str, arguments)]
    ran = subprocess.run(command, cwd=folder, env=os.environ | {"OPENAI_BASE_URL": url} | env, capture_output=True)
    if ran.returncode:
        raise SystemExit(ran.stderr.decode())
    return json.loads(next(line for line in ran.stdout.splitlines() if line.startswith(b"{")))


def cold_import() -> float:
    code = "import time; start = time.perf_counter(); import openai; print(time.perf_counter() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


class Report:
    def __init__(self) -> None:
        self.missed = False
        print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")

    def figure(self, name: str, shown: str, target: str = "", met: bool = True) -> None:
        self.missed |= not met
        print(
            f"{name:<52}{shown:>14}" + (f"   target {target}: {'met' if met else 'MISSED'}" if target else ""),
            flush=True,
        )


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
