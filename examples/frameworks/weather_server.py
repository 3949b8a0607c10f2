"""The MCP server that with_mcp.py starts."""

from forecast import lookup
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("weather")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def sky_over(city: str) -> dict:
    """Today's weather."""
    return lookup(city)


server.run()
