"""Sends LangChain's tool calls to Witness as claims.

Set AGENTRECEIPTS_SOCKET to the path given to `witnessd --claims-socket`, then:

    agent.invoke(request, {"callbacks": [Claims()]})

If a claim cannot be sent, LangChain logs a warning and runs the tool anyway.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from obsigna import DaemonEmitter


class Claims(BaseCallbackHandler):
    def __init__(self) -> None:
        self.emitter = DaemonEmitter()
        self.calls: dict[UUID, Callable[..., None]] = {}

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        inputs = kwargs.get("inputs")
        arguments = json.dumps(input_str if inputs is None else inputs, default=str)
        # The result repeats the name and the input, which is how Witness joins it to the intent.
        self.calls[run_id] = partial(
            self.emitter.emit, channel="langchain", tool_name=serialized["name"], input=arguments
        )
        self.calls[run_id](decision="pending")

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(output, ToolMessage):
            output = output.content
            with suppress(TypeError, ValueError):
                output = json.loads(output)  # A dict, perhaps with an exit status, was made text for the model.
        self.calls.pop(run_id)(decision="allowed", output=json.dumps(output, default=str))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self.calls.pop(run_id)(decision="allowed", error=repr(error))
