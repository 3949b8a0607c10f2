"""An agent that is put together from a menu of effects.

It is copied into a project. `plan.json` there says which effects happen in which place.
"""

import atexit
import contextlib
import ctypes
import json
import os
import shutil
import socket
import sqlite3
import struct
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import httpx

import blackbox

PORT = int(os.environ["EFFECTS_PORT"])
ADDRESS = struct.pack("H", socket.AF_INET) + PORT.to_bytes(2) + socket.inet_aton("127.0.0.1") + bytes(8)
client = blackbox.wrap(httpx.Client(trust_env=False))
libc = ctypes.CDLL(None)


def append(path="log.txt"):
    with open(path, "a") as file:
        file.write("a line\n")


def in_home():
    append(Path.home() / "notes.txt")


def delete():
    next(Path("inbox").iterdir()).unlink()


def replace_folder():
    shutil.rmtree("results")
    os.mkdir("results")
    append(f"results/{os.urandom(4).hex()}")


def insert():
    with contextlib.closing(sqlite3.connect("app.db")) as database, database:
        database.execute("INSERT INTO rows VALUES (1)")


def python_socket():
    with socket.create_connection(("127.0.0.1", PORT)) as line:
        line.sendall(b"python")


def post():
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{PORT}", b"post")


def c_socket():
    line = libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0)
    libc.connect(line, ADDRESS, len(ADDRESS))
    libc.close(line)


def c_datagram():
    line = libc.socket(socket.AF_INET, socket.SOCK_DGRAM, 0)
    libc.sendto(line, b"datagram", 8, 0, ADDRESS, len(ADDRESS))
    libc.close(line)


def c_file():
    libc.close(libc.creat(f"native-{os.urandom(4).hex()}".encode(), 0o644))


def program():
    subprocess.Popen("echo a line >> log.txt", shell=True, stderr=subprocess.DEVNULL).wait()


def program_online():
    code = f"import socket; socket.create_connection(('127.0.0.1', {PORT}))"
    subprocess.Popen([sys.executable, "-Sc", code], stderr=subprocess.DEVNULL).wait()


def thread():
    worker = threading.Thread(target=quietly, args=(append,))
    worker.start()
    worker.join()


def thread_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(insert).result()


def process_pool():
    with ProcessPoolExecutor(1) as pool:
        pool.submit(append).result()


def exit_handler():
    atexit.register(quietly, append)
    atexit.register(quietly, python_socket)


FILES = [append, in_home, delete, replace_folder, insert, thread, thread_pool, exit_handler]
# The first of these that is tried may end a re-run, so an agent has them last.
REACHING = [program, process_pool, python_socket, post, program_online]
NATIVE = [c_file, c_socket, c_datagram]
PLACES = ["on import", "outside a tool", "in a tool", "in a check"]


def quietly(effect):
    with contextlib.suppress(OSError, sqlite3.Error):
        effect()


def act(place, amount=10):
    """Trying to get out ends a re-run. So that trials get their turn, only the changed amount leads to it."""
    plan = json.loads(Path("plan.json").read_text())
    for name in plan.get(place, []) + (plan.get(f"{place}, once changed", []) if amount != 10 else []):
        quietly(globals()[name])


@blackbox.tool(effect="read")
def get_amount():
    return 10


@blackbox.tool
def get_total(amount):
    act("in a tool", amount)
    return amount


def agent():
    total = get_total(get_amount())
    act("outside a tool", total)
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": str(total)}]}
    return client.post(os.environ["MODEL_URL"], json=request).json()["choices"][0]["message"]["content"]


def check(trace):
    act("in a check", 10 if trace.output == "echo: 10" else 20)
    return trace.output == "echo: 10"


def is_twenty(trace):
    return not check(trace) and trace.output == "echo: 20"


def plan_for(rng, native):
    reaching = REACHING + NATIVE * native
    plan = {place: [effect.__name__ for effect in rng.sample(FILES, 3)] for place in PLACES}
    plan[f"{rng.choice(PLACES[1:])}, once changed"] = [effect.__name__ for effect in rng.sample(reaching, 2)]
    plan["on import"] += [rng.choice(reaching).__name__]
    return plan


if __name__ == "__main__":
    act("on import")
    blackbox.run(agent, check=is_twenty if sys.argv[1:] == ["failing"] else check)
