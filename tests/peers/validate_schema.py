"""Holds each receipt of an export against the JSON schema, and prints how many there were."""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

export, schema = map(Path, sys.argv[1:])
validator = Draft202012Validator(json.loads(schema.read_text()), format_checker=Draft202012Validator.FORMAT_CHECKER)
lines = [line for chain in export.glob("*.jsonl") for line in chain.read_bytes().splitlines()]
for line in lines:
    validator.validate(json.loads(line))
print(len(lines))
