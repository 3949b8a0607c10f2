import os
import sys
from pathlib import Path

import click

from blackbox.store import STORE_FOLDER, Store
from blackbox_cli import extras, output


@click.command("mcp")
@click.option("--allow-run", is_flag=True, help="Also offer a tool that runs and records any command.")
@output.json_option
def command(allow_run: bool, as_json: bool) -> None:
    """Serve MCP on standard input and output, so that a coding assistant can debug runs.

    It cannot allow a write tool or approve anything. With --json, this prints a client's settings instead.

    \b
    Example:
      blackbox mcp --json > .mcp.json
    """
    extras.require("mcp", "mcp.server.mcpserver")
    folder = Store().folder
    if as_json:
        arguments = ["-m", "blackbox_cli", "mcp"]
        if allow_run:
            arguments.append("--allow-run")
        server = {"command": sys.executable, "args": arguments, "env": {"BLACKBOX_DIR": str(folder)}}
        output.print_json({"mcpServers": {"blackbox": server}})
        return
    from blackbox_cli.mcp.server import create

    if folder.name == STORE_FOLDER and not Path.cwd().is_relative_to(folder.parent):
        os.environ["BLACKBOX_DIR"] = str(folder)
        os.chdir(folder.parent)  # a desktop client starts it anywhere
    create(may_run=allow_run).run()
