"""Verifies each chain of an export with the Agent Receipts SDK, and prints its status."""

import sys
from pathlib import Path

from obsigna import AgentReceipt, verify_chain

for chain in sorted(Path(sys.argv[1]).glob("*.jsonl")):
    receipts = [AgentReceipt.model_validate_json(line) for line in chain.read_bytes().splitlines()]
    result = verify_chain(receipts, chain.with_suffix(".pub").read_text(), require_terminal=True)
    if not result.valid:
        sys.exit(f"{chain.name}: receipt {result.broken_at}: {result.error}")
    print(result.status)
