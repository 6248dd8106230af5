"""Runs two shell commands as LangChain tool calls, with the example's handler sending the claims."""

import subprocess
import sys
from pathlib import Path

from langchain_core.messages import ToolCall
from langchain_core.tools import tool

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
from langchain_claims import Claims


@tool
def shell(command: str) -> dict[str, int | str]:
    """Runs a shell command."""
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    return {"exit_code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}


claims = Claims()
claims.raise_error = True
for number, command in enumerate(["echo one; true", "ls /no/such/place"]):
    # An agent passes the model's whole tool call, and so gets a message back, not the tool's own value.
    call = ToolCall(type="tool_call", id=f"call-{number}", name="shell", args={"command": command})
    shell.invoke(call, {"callbacks": [claims]})
