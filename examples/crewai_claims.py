"""Sends CrewAI's tool calls to Witness as claims.

Set AGENTRECEIPTS_SOCKET to the path given to `witnessd --claims-socket`, then:

    crewai_claims.register()
    crew.kickoff()

Register after any hook that changes or blocks calls. If a claim cannot be sent, CrewAI runs the tool anyway.
"""

import json

from crewai.hooks import ToolCallHookContext, register_after_tool_call_hook, register_before_tool_call_hook
from obsigna import DaemonEmitter


def register() -> None:
    emitter = DaemonEmitter()

    def send(call: ToolCallHookContext, decision: str, output: str | None = None) -> None:
        arguments = json.dumps(call.tool_input, default=str)
        emitter.emit(channel="crewai", tool_name=call.tool_name, decision=decision, input=arguments, output=output)

    def before(call: ToolCallHookContext) -> None:
        send(call, "pending")

    def after(call: ToolCallHookContext) -> None:
        # This runs for a blocked call too, and only the text tells them apart.
        if str(call.raw_tool_result).startswith("Tool execution blocked by hook."):
            send(call, "denied")
        else:
            send(call, "allowed", json.dumps(call.raw_tool_result, default=str))

    register_before_tool_call_hook(before)
    register_after_tool_call_hook(after)
