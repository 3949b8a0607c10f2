"""Helpers for tests that start servers and other processes."""

import socket
import time


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


HANGS = """
    import os, subprocess, sys, time

    import blackbox

    send = blackbox.tool(lambda: open("sent.txt", "a").write("x"), name="send")


    @blackbox.tool
    def get_report():
        if not os.path.exists("hung"):
            open("hung", "w").close()
            subprocess.run([sys.executable, "-c", "import time; time.sleep(100)", os.getcwd() + "/sleeper"])
        return "ready"


    guardian = blackbox.Guardian(stall_seconds=1) if sys.argv[1:] else None
    blackbox.run(lambda: (send(), get_report())[1], guardian=guardian)
"""
