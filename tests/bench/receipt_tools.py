"""Prints how many receipts a second a peer signs and stores, and how many it verifies, at its default settings."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import guardclaw
import obsigna

VERIFICATIONS = 5
Steps = tuple[Callable[[int], None], Callable[[], bool]]


def with_obsigna(directory: Path) -> Steps:
    keys, store = obsigna.generate_key_pair(), obsigna.open_store(str(directory / "receipts.db"))
    previous: str | None = None

    def append(number: int) -> None:
        nonlocal previous
        unsigned = obsigna.create_receipt(
            obsigna.CreateReceiptInput(
                issuer=obsigna.Issuer(id="did:agent:bench"),
                principal=obsigna.Principal(id="did:user:bench"),
                action=obsigna.ActionInput(
                    type="system.application.launch", risk_level="low", parameters_hash=obsigna.sha256(str(number))
                ),
                outcome=obsigna.Outcome(status="success"),
                chain=obsigna.Chain(sequence=number + 1, previous_receipt_hash=previous, chain_id="bench"),
            )
        )
        receipt = obsigna.sign_receipt(unsigned, keys.private_key, "did:agent:bench#key-1")
        previous = obsigna.hash_receipt(receipt)
        store.insert(receipt, previous)

    return append, lambda: bool(obsigna.verify_stored_chain(store, "bench", keys.public_key).valid)


def with_guardclaw(directory: Path) -> Steps:
    ledger = guardclaw.GEFLedger(guardclaw.Ed25519KeyManager.generate(), "bench", ledger_path=str(directory))

    def append(number: int) -> None:
        ledger.emit("execution", {"program": "/bin/true", "argument": str(number)})

    return append, lambda: bool(ledger.verify_chain())


def main() -> None:
    tool, count, directory = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    append, verify = {"obsigna": with_obsigna, "guardclaw": with_guardclaw}[tool](directory)
    began = time.perf_counter()
    for number in range(count):
        append(number)
    signed = time.perf_counter()
    if not all(verify() for _ in range(VERIFICATIONS)):
        sys.exit(f"{tool} refused its own chain")
    print(json.dumps([count / (signed - began), VERIFICATIONS * count / (time.perf_counter() - signed)]))


main()
