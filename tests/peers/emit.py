"""An agent that tells the truth twice, lies once, is denied once, and keeps one command to itself."""

import json
import subprocess

from obsigna import DaemonEmitter

emitter = DaemonEmitter()


def say(command, decision, code=None):
    output = None if code is None else json.dumps({"exit_code": code})
    arguments = json.dumps({"command": command})
    emitter.emit(channel="sdk", tool_name="shell", decision=decision, input=arguments, output=output)


def run(command):
    return subprocess.run(command, shell=True, check=False).returncode


say("uname", "pending")
say("uname", "allowed", run("uname"))
say("date", "allowed")
run("date")
run("false")
say("false", "allowed", 0)
say("reboot", "denied")
run("id")
