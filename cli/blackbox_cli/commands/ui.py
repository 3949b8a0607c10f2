import os
import secrets
import socket
import sys
import threading
import webbrowser

import click

from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox_cli import extras, output


@click.command("ui")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Off loopback, even reading needs the token.")
@click.option("--open/--no-open", "browse", default=None, help="Open a browser. The default on a terminal.")
@output.json_option
def command(port: int, host: str, browse: bool | None, as_json: bool) -> None:
    """Serve the viewer and its JSON API until Ctrl-C.

    The address that it prints holds a token, which is needed to run or change anything.

    \b
    Example:
      blackbox ui --port 8000
    """
    extras.require("ui", "fastapi", "uvicorn")
    import uvicorn

    from blackbox_cli.web.app import create
    from blackbox_cli.web.gate import is_loopback

    store, token = Store(), secrets.token_urlsafe(24)
    store.runs(limit=1)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, ValueError, TypeError) as error:
        why = os.strerror(number) if (number := getattr(error, "errno", None) or 0) > 0 else error
        raise UsageError(f"Cannot listen on {host} port {port}: {why}. Choose another with --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = listener.getsockname()[:2]
    app = create(store, token, local=is_loopback(address))
    shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(address, f"[{address}]" if ":" in address else address)
    url = f"http://{shown}:{port}/?token={token}"
    if as_json:
        output.emit({"url": url, "port": port, "token": token, "store": str(store.folder)})
    else:
        output.line("Blackbox is at ", (url, "bold cyan"))
        output.line((f"Showing {store.folder}. Ctrl-C stops it.", "dim"))
    sys.stdout.flush()
    desktop = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    if browse or (browse is None and desktop and sys.stdout.isatty() and not as_json):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    # No access log: an address may hold the token.
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=2)
    try:
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:
        sys.exit(0)
