"""Sends an MCP client's permission decisions and tool calls to Witness as claims.

Set AGENTRECEIPTS_SOCKET to the path given to `witnessd --claims-socket`, then, in place of `client.call_tool`:

    await call_tool(client, "notes", "read_note", {"title": "plan"}, permit=lambda name, arguments: name == "read_note")

If the decision cannot be sent, this raises and the tool is not called.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import Client
from mcp.types import CallToolResult
from obsigna import DaemonEmitter, EmitTransportError

emitter = DaemonEmitter()


async def call_tool(
    client: Client, server: str, name: str, arguments: dict[str, Any], permit: Callable[[str, dict[str, Any]], bool]
) -> CallToolResult:
    send = partial(emitter.emit, channel="mcp", tool_server=server, tool_name=name, input=json.dumps(arguments))
    if not permit(name, arguments):
        send(decision="denied")
        raise PermissionError(f"{name} on {server} is not permitted")
    send(decision="allowed")
    try:
        result = await client.call_tool(name, arguments)
    except BaseException as error:
        with suppress(EmitTransportError, ValueError):
            send(decision="allowed", error=repr(error))
        raise
    # The tool has run, so the caller gets its result even if the daemon is gone or the frame is over 1 MiB.
    with suppress(EmitTransportError, ValueError):
        send(decision="allowed", output=result.model_dump_json(by_alias=True, exclude_none=True))
    return result
