#!/usr/bin/env python3
"""Follows the ledger into an OpenSearch index, and goes on where it stopped.

Usage: ship_to_opensearch.py http://HOST:9200/INDEX CURSOR_FILE

The cursor moves only once the store has a batch. Each event's id is its hash, so a batch that is sent again adds
nothing. On any error it exits, for its service manager to start it again.
"""

import hashlib
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

WORDS = "kind receipt action risk findings scope program path to script address host argv cwd sha256 status error"
# The agent chooses these values, so no type may be guessed from one, and none may be too long to index.
PROPERTIES = (
    {name: {"type": "keyword", "ignore_above": 8000} for name in WORDS.split()}
    | {name: {"type": "long"} for name in ["pid", "ppid", "uid", "count", "lost"]}
    | {"time": {"type": "date_nanos"}}
)


def ask(method: str, url: str, body: str) -> Any:
    headers = {"Content-Type": "application/json"}
    if authorization := os.environ.get("OPENSEARCH_AUTHORIZATION"):
        headers["Authorization"] = authorization
    with urllib.request.urlopen(
        urllib.request.Request(url, body.encode(), headers, method=method), timeout=60
    ) as reply:
        return json.load(reply)


def make_index(index: str) -> None:
    try:
        ask("PUT", index, json.dumps({"mappings": {"dynamic": False, "properties": PROPERTIES}}))
    except urllib.error.HTTPError as error:
        if b"resource_already_exists" not in error.read():
            raise


def as_text(value: Any) -> Any:
    """A field cannot be a string in one event, and an object with bytes in the next."""
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return f"base64:{value['base64']}" if isinstance(value, dict) else value


def send(index: str, lines: list[bytes]) -> str:
    """Returns the cursor of the last line."""
    actions = []
    for event in map(json.loads, lines):
        cursor: str = event.pop("cursor")
        document = json.dumps({name: as_text(value) if name in PROPERTIES else value for name, value in event.items()})
        actions += [json.dumps({"create": {"_id": hashlib.sha256(document.encode()).hexdigest()}}), document]
    for item in ask("POST", f"{index}/_bulk", "\n".join(actions) + "\n")["items"]:
        if item["create"]["status"] not in (201, 409):
            sys.exit(f"the store refused an event: {item['create']['error']!a}")
    return cursor


def main(index: str, saved: Path) -> None:
    make_index(index)
    start = ["--after", saved.read_text()] if saved.exists() else ["--since", "1970-01-02"]
    command = ["witness", "log", "--json", "--follow", *start]
    with subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=1 << 20) as log:
        assert log.stdout
        try:
            unfinished = b""
            while chunk := os.read(log.stdout.fileno(), 1 << 20):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                if lines:
                    with open(f"{saved}.new", "w") as new:
                        new.write(send(index, lines))
                        new.flush()
                        os.fsync(new.fileno())
                    os.replace(new.name, saved)
        finally:
            log.terminate()
    sys.exit("`witness log` has ended")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1].rstrip("/"), Path(sys.argv[2]))
