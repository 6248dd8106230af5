"""An agent that makes each call on its input to `witness mcp`, and prints each answer. Arguments: the server."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def main():
    async with Client(StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])) as client:
        tools = (await client.list_tools()).tools
        print(json.dumps({tool.name: tool.annotations.read_only_hint for tool in tools}), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            result = await client.call_tool(*json.loads(line))
            answer = {"error": result.content[0].text} if result.is_error else result.structured_content
            print(json.dumps(answer), flush=True)


asyncio.run(main())
