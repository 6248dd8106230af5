"""Runs two shell commands through a real crew with a scripted model, with the example's hooks sending the claims."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

# Without these CrewAI contacts its makers, starting on import.
os.environ["CREWAI_DISABLE_TELEMETRY"] = "true"
os.environ["CREWAI_DISABLE_VERSION_CHECK"] = "true"
os.environ["CREWAI_TRACING_ENABLED"] = "false"
os.environ["OTEL_SDK_DISABLED"] = "true"
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))

import crewai_claims
from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool

COMMANDS = ["echo one; true", "ls /no/such/place"]
replies = (f"Action: shell\nAction Input: {json.dumps({'command': command})}" for command in COMMANDS)
ran: list[str] = []


class Scripted(BaseLLM):  # type: ignore[misc, unused-ignore]  # BaseLLM is Any where CrewAI is not installed.
    def call(self, *args: Any, **kwargs: Any) -> str:
        return next(replies, "Final Answer: done")


def shell(command: str) -> dict[str, int | str]:
    """Runs a shell command."""
    ran.append(command)
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    return {"exit_code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}


crewai_claims.register()
agent = Agent(role="operator", goal="Run commands", backstory="None", llm=Scripted(model="script"), tools=[tool(shell)])
Crew(agents=[agent], tasks=[Task(description="Run the commands", expected_output="done", agent=agent)]).kickoff()
assert ran == COMMANDS, ran
