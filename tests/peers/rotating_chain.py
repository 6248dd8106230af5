"""Writes a chain with the Agent Receipts SDK, whose key is rotated in the middle."""

import base64
import sys
from pathlib import Path

from obsigna import CreateReceiptInput, create_receipt, generate_key_pair, hash_receipt, open_store, sign_receipt
from obsigna.receipt.create import ActionInput
from obsigna.receipt.rotation import key_fingerprint, pem_to_ed25519_raw
from obsigna.receipt.types import Chain, Issuer, KeyRotation, Outcome, Principal

ISSUER = "did:agent:sample"
LENGTH = 4

directory, hands_over = Path(sys.argv[1]), sys.argv[2] == "rotated"
old, new = generate_key_pair(), generate_key_pair()
(directory / "first.pem").write_text(old.public_key)
store = open_store(str(directory / "chain.db"))
previous, lines = None, []
for sequence in range(1, LENGTH + 1):
    unsigned = create_receipt(
        CreateReceiptInput(
            issuer=Issuer(id=ISSUER),
            principal=Principal(id="did:user:sample"),
            action=ActionInput(type="filesystem.file.read\x1b[2J", risk_level="low"),
            outcome=Outcome(status="pending" if sequence == 1 else "success"),
            chain=Chain(sequence=sequence, previous_receipt_hash=previous, chain_id="c"),
            terminal=sequence == LENGTH,
        )
    )
    if sequence == 2 and hands_over:
        raw = pem_to_ed25519_raw(new.public_key)
        unsigned.credentialSubject.key_rotation = KeyRotation(
            event_type="key_rotated",
            new_public_key="u" + base64.urlsafe_b64encode(raw).decode().rstrip("="),
            old_key_fingerprint=key_fingerprint(pem_to_ed25519_raw(old.public_key)),
            new_key_fingerprint=key_fingerprint(raw),
            old_algorithm="ed25519",
            new_algorithm="ed25519",
            signed_with="old",
        )
    receipt = sign_receipt(unsigned, (old if sequence <= 2 else new).private_key, f"{ISSUER}#key")
    previous = hash_receipt(receipt)
    store.insert(receipt, previous)
    lines.append(receipt.model_dump_json(by_alias=True))
store.close()
(directory / "chain.jsonl").write_text("\n".join(lines))
