"""Makes one allowed and one denied call through the example's MCP wrapper. With `serve`, it is the server."""

import asyncio
import sys
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.server import MCPServer

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
from mcp_client_claims import call_tool


def read_note(title: str) -> str:
    return f"the text of {title}"


def delete_note(title: str) -> str:
    return f"deleted {title}"


def only_reading(name: str, arguments: dict[str, Any]) -> bool:
    return name == "read_note"


def serve() -> None:
    server = MCPServer("notes")
    server.add_tool(read_note)
    server.add_tool(delete_note)
    server.run()


async def drive() -> None:
    async with Client(StdioServerParameters(command=sys.executable, args=[__file__, "serve"])) as client:
        result = await call_tool(client, "notes", "read_note", {"title": "plan"}, only_reading)
        assert not result.is_error, result
        try:
            await call_tool(client, "notes", "delete_note", {"title": "plan"}, only_reading)
        except PermissionError:
            return
        raise AssertionError("the denied tool was called")


if sys.argv[1:] == ["serve"]:
    serve()
else:
    asyncio.run(drive())
