import contextlib
import os
import secrets
import socket
import sys
import threading
import webbrowser

import click

from blackbox.store import Store
from blackbox.trace import UsageError
from blackbox_cli import extras, output


@click.command("ui")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--open/--no-open", "browse", default=None, help="Open a browser. The default on a terminal.")
@output.json_option
def command(port: int, host: str, browse: bool | None, as_json: bool) -> None:
    """Serve the viewer and its JSON API until Ctrl-C.

    The address that it prints holds a token, which every request needs.

    \b
    Example:
      blackbox ui --port 8000
    """
    extras.require("ui", "fastapi", "uvicorn")
    import uvicorn

    from blackbox_cli.web.access import is_loopback
    from blackbox_cli.web.app import create

    store = Store()
    store.runs(limit=1)  # so that a store that cannot be read is refused before anything is served
    token = secrets.token_urlsafe(24)
    listener = _listen(host, port)
    address, port = listener.getsockname()[:2]
    app = create(store, token, local=is_loopback(address))
    url = f"http://{_host_for_url(address)}:{port}/?token={token}"
    if as_json:
        output.print_json({"url": url, "port": port, "token": token, "store": str(store.folder)})
    else:
        output.print_line("Blackbox is at ", (url, "bold cyan"))
        output.print_line((f"Showing {store.folder}. Ctrl-C stops it.", "dim"))
    sys.stdout.flush()
    if browse is None:
        browse = _has_desktop() and sys.stdout.isatty() and not as_json
    if browse:
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    # No access log: an address may hold the token.
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=2)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, ValueError, TypeError) as error:
        number = getattr(error, "errno", None) or 0  # negative if the name could not be resolved
        why = os.strerror(number) if number > 0 else error
        raise UsageError(f"Cannot listen on {host} port {port}: {why}. Choose another with --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _host_for_url(address: str) -> str:
    """Return the host by which a browser on this machine reaches a server that listens on the address."""
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"[{address}]" if ":" in address else address


def _has_desktop() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
