"""Verifies a Witness ledger, from docs/format.md alone. Arguments: LEDGER_DIR KEYS_DIR [KEY_FILE].
Exits 0 if the ledger is intact and complete, 1 if it is not intact, and 3 if it is unproven."""

import base64
import hashlib
import io
import json
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import zstandard
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

LIMIT = 16 << 20
GAPS = ("agent_receipts.events_dropped", "local.witness.gap")
BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
PRIME = 2**255 - 19
ORDER_EIGHT_Y = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
SMALL_ORDER_Y = {0, 1, PRIME - 1, ORDER_EIGHT_Y, PRIME - ORDER_EIGHT_Y}

# A tuple is a record, a list is `[T]`, and a dict is a choice. `T?` is encoded like a choice of nothing or T.
MAYBE_BYTES, MAYBE_TEXT, MAYBE_UINT = ({0: (), 1: kind} for kind in ("bytes", "text", "uint"))
TWO, THREE, FIVE, SEVEN = (dict.fromkeys(range(count), ()) for count in (2, 3, 5, 7))
PROCESS, TARGET = ("uint", "uint"), ("int", "bytes")
ACTOR = ("text", PROCESS, PROCESS, ("int", "uint"), TWO, "uint", "uint", "bytes", "bytes", MAYBE_BYTES, MAYBE_TEXT)
OPERATION = {
    0: ("bytes", THREE),
    **dict.fromkeys((1, 2, 3, 13, 15), "bytes"),
    **dict.fromkeys((4, 5, 12), ("bytes", "bytes")),
    6: ("bytes", {0: "uint", 1: "uint", 2: (MAYBE_UINT, MAYBE_UINT)}),
    **dict.fromkeys((7, 8), (FIVE, "bytes", MAYBE_BYTES, MAYBE_BYTES)),
    9: "uint",
    10: TARGET,
    11: (TARGET, "byte"),
    **dict.fromkeys((14, 16), "text"),
}
MAYBE_INT = {0: (), 1: "int"}
ENTRY = {0: (), 1: ("byte",) * 48}
RESULT = {0: (), 1: ("byte", "byte", MAYBE_INT)}
SOURCE = {0: "bytes", 1: ("bytes", "uint", "uint", ENTRY)}
SAYS = {
    0: (),
    1: (),
    2: (MAYBE_BYTES, MAYBE_BYTES, "bytes", {0: (), 1: {0: (), 1: ()}}, RESULT),
    3: ("text", MAYBE_UINT),
}
CHARTER_KEY = dict.fromkeys(range(9), ())
HOLD = {0: ("uint", [("uint", "uint")], MAYBE_TEXT), 1: (MAYBE_UINT, "uint"), 2: ()}
DETAIL = {
    0: (),
    1: ("bytes", MAYBE_BYTES, "bytes", MAYBE_BYTES, MAYBE_BYTES, FIVE, "uint", "uint", {0: (), 1: ("byte",) * 32}),
    2: {0: "byte", 1: "byte"},
    3: (OPERATION, "uint", MAYBE_TEXT),
    4: (SEVEN, MAYBE_TEXT, "int", MAYBE_UINT, MAYBE_TEXT),
    5: ("text", "uint"),
    6: "int",
    7: ("text", SOURCE, "bytes", MAYBE_INT, SAYS),
    8: "text",
    9: (CHARTER_KEY, "text", THREE, "byte", [("int", "uint", "bytes")]),
    10: ("text", CHARTER_KEY, PROCESS, HOLD),
}
BLOCK = ([ACTOR], [("uint", "int", MAYBE_UINT, {0: (), 1: ("uint", "int")}, DETAIL)])


def need(condition, reason):
    if not condition:
        raise ValueError(reason)


def sha256(data):
    return hashlib.sha256(data).digest()


def digest(data):
    return "sha256:" + sha256(data).hex()


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def unbase64(text, url=False):
    data = base64.urlsafe_b64decode(text + "==") if url else base64.b64decode(text)
    need(text == (base64url(data) if url else base64.b64encode(data).decode()), "misspelt base64")
    return data


def canonical(value):
    # This is RFC 8785 for the format's values, which have ASCII names and no fractions.
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()


def issuer_key(issuer):
    number = sum(BASE58.index(digit) * 58**place for place, digit in enumerate(reversed(issuer[9:])))
    need(issuer.startswith("did:key:z6Mk") and number >> 256 == 0xED01, "the issuer is not an Ed25519 key")
    return number.to_bytes(34)[2:]


def signs(key, signature, message):
    points = (key, signature[:32]) if len(key) == 32 else ()
    if any(int.from_bytes(point, "little") % 2**255 % PRIME in SMALL_ORDER_Y for point in points):
        return False
    try:
        (Ed25519PublicKey if len(key) == 32 else MLDSA65PublicKey).from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def read(stream, kind):
    match kind:
        case tuple():
            return [read(stream, field) for field in kind]
        case [item]:
            return [read(stream, item) for _ in range(read(stream, "uint"))]
        case dict():
            need((tag := read(stream, "uint")) in kind, "unknown alternative")
            return read(stream, kind[tag])
        case "byte":
            need(byte := stream.read(1), "binary data is cut short")
            return byte[0]
        case "bytes" | "text":
            size = read(stream, "uint")
            need(len(data := stream.read(size)) == size, "a string is cut short")
            return data.decode() if kind == "text" else data
    number = 0
    for shift in range(0, 70, 7):
        number |= ((byte := read(stream, "byte")) & 127) << shift
        if byte < 128:
            break
    need(byte < 128 and number < 2**64, "a number is too long")
    return number if kind == "uint" else (number >> 1) ^ -(number & 1)


def decode(data, kind):
    value = read(stream := io.BytesIO(data), kind)
    need(not stream.read(1), "bytes are left over")
    return value


def inflate(frame, dictionary=b""):
    # max_output_size only binds frames that do not declare their size.
    need(zstandard.frame_content_size(frame) <= LIMIT, "a frame is too large")
    raw = zstandard.ZstdCompressionDict(dictionary, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(dict_data=raw).decompress(frame, max_output_size=LIMIT, allow_extra_data=False)


def merkle_root(leaves):
    if len(leaves) < 2:
        return sha256(b"\0" + leaves[0] if leaves else b"")
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + merkle_root(leaves[:half]) + merkle_root(leaves[half:]))


def read_note(path):
    """Returns the lines of the text, and a function that tells whether a key signed it."""
    text, rest = path.read_bytes().decode().split("\n\n")
    lines = text.split("\n")
    need(re.fullmatch(r"(— \S+ \S+\n)+", rest), f"{path.name}: malformed signatures")
    signatures = [unbase64(value) for name, value in re.findall(r"— (\S+) (\S+)\n", rest) if name == lines[0]]

    def signed_by(key):
        key_id = sha256(f"{lines[0]}\n".encode() + (b"\1" if len(key) == 32 else b"\xffwitness-ml-dsa-65") + key)[:4]
        return any(each[:4] == key_id and signs(key, each[4:], f"{text}\n".encode()) for each in signatures)

    return lines, signed_by


def trusted_keys(key_files, rotation_files):
    """Returns each trusted Ed25519 key with its ML-DSA key or None, and the pairs (earlier key, later key)."""
    pem = b"".join(path.read_bytes() for path in key_files)
    blocks = re.findall(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", pem, re.DOTALL)
    keys = [load_pem_public_key(block) for block in blocks]
    classic = [key.public_bytes_raw() for key in keys if isinstance(key, Ed25519PublicKey)]
    quantum = [key.public_bytes_raw() for key in keys if isinstance(key, MLDSA65PublicKey)]
    trusted, rotations = dict.fromkeys(classic) | dict(zip(classic, quantum, strict=False)), []
    for path in rotation_files:
        # A bad note only fails to pass trust on, and the other directory may have a good copy.
        with suppress(ValueError):
            (name, *lines), signed_by = read_note(path)
            keys = [unbase64(line) for line in lines]
            if name == "witness-key-rotation" and list(map(len, keys)) == [32, 1952] * 2 and all(map(signed_by, keys)):
                rotations.append(keys)
    earlier = {(old, new) for old, _, new, _ in rotations}
    for _ in rotations:
        earlier |= {(a, d) for a, b in earlier for c, d in earlier if b == c}
        for keys in rotations:
            for near, near_quantum, far, far_quantum in (keys, keys[2:] + keys[:2]):
                if near in trusted and not trusted.get(far):
                    trusted[far] = far_quantum if trusted[near] == near_quantum else None
    return trusted, earlier


def stored_receipts(path):
    # SQLite folds the log into a database that it opens, so it gets a copy.
    with tempfile.TemporaryDirectory() as scratch:
        for file in filter(Path.exists, (path, path.with_suffix(".sqlite-wal"))):
            shutil.copyfile(file, Path(scratch, file.name))
        with closing(sqlite3.connect(Path(scratch, path.name))) as database:
            header = database.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
            tables = database.execute("SELECT type, name FROM sqlite_schema").fetchall()
            need(header == (0x57544E53, 1) and tables == [("table", "batches")], "not a segment of format 1")
            count, dictionary, columns = 0, b"", "first_sequence, last_sequence, receipts, bodies, sealed"
            for first, last, lines, bodies, sealed in database.execute(f"SELECT {columns} FROM batches ORDER BY 2"):
                need(len(lines) + len(bodies) + len(sealed) <= LIMIT, "a row is too large")
                text = inflate(lines, dictionary)
                dictionary = dictionary or text
                *lines, rest = text.split(b"\n")
                need(lines and not rest and (first, last) == (count + 1, count + len(lines)), "a row is misnumbered")
                count = last
                yield from zip(lines, decode(inflate(bodies), ["bytes"]), decode(sealed, ["bytes"]), strict=True)


def open_receipt(line):
    receipt = json.loads(line)
    signature = receipt.pop("proof")["proofValue"][1:]
    signed, issuer = canonical(receipt), receipt["issuer"]["id"]
    proof = (
        f',"proof":{{"type":"Ed25519Signature2020","created":"{receipt["issuanceDate"]}","verificationMethod":'
        f'"{issuer}#{issuer.removeprefix("did:key:")}","proofPurpose":"assertionMethod","proofValue":"u{signature}"}}}}'
    )
    need(line == signed[:-1] + proof.encode(), "a receipt is misspelt")
    need(signs(key := issuer_key(issuer), unbase64(signature, url=True), signed), "a receipt's signature is wrong")
    return receipt, signed, key


def read_segment(path):
    segment = SimpleNamespace(hashes=[], events=0, gaps=0, last={}, ended=False)
    for sequence, (line, body, sealed) in enumerate(stored_receipts(path), 1):
        receipt, signed, key = open_receipt(line)
        subject, witness = receipt["credentialSubject"], receipt["issuer"]["runtime"]["witness"]
        chain, place = subject["chain"], f"{path.name}, receipt {sequence}"
        need(("start" in witness) == (sequence == 1) and "stop" not in segment.last, f"{place}: out of place")
        if sequence == 1:
            start, segment.key = witness["start"], key
            segment.start, segment.id = start, f"witness-{start['ledger']}-{path.stem}"
            need(
                (start["format"], start["segment"], start["missing"]) == (1, int(path.stem), []), f"{place}: bad start"
            )
        link = (segment.id, sequence, segment.hashes[-1] if segment.hashes else None)
        need((chain["chain_id"], chain["sequence"], chain["previous_receipt_hash"]) == link, f"{place}: does not link")
        need(key == segment.key, f"{place}: signed by another key")
        need(chain.get("terminal") is (True if "stop" in witness else None), f"{place}: terminal does not fit")
        parts = {"body": digest(body)} | ({"sealed": digest(sealed)} if sealed else {})
        need(subject["action"]["parameters_hash"] == digest(canonical(parts)), f"{place}: its body was altered")
        if "events" in witness:
            actors, events = decode(body, BLOCK)
            need(all(actor == [] or actor < len(actors) for _, _, actor, _, _ in events), f"{place}: no such actor")
            count = sum(repeats[0] if repeats else 1 for _, _, _, repeats, _ in events)
            need(count == witness["events"], f"{place}: miscounts its events")
            segment.events += count
        segment.gaps += subject["action"]["type"] in GAPS
        segment.hashes.append(digest(signed))
        segment.last, segment.rotates = witness, "keyRotation" in subject
    need(segment.hashes, f"{path.name} has no receipts")
    return segment


def verify(ledger, keys, key_file=None):
    """Raises if the ledger is not intact. Returns the counts, and the reasons why it is unproven."""
    key_files = [key_file] if key_file else filter(Path.exists, (keys / "witness.pub", keys / "witness-pq.pub"))
    places = [ledger] if key_file else [ledger, keys]
    trusted, earlier = trusted_keys(key_files, [note for it in places for note in it.glob("rotations/*.rotation")])
    segments = {int(path.stem): read_segment(path) for path in sorted(ledger.glob("[0-9]" * 8 + ".sqlite"))}
    ids = {segment.start["ledger"] for segment in segments.values()}
    if (by_path := keys / "heads/by-path" / sha256(bytes(ledger.resolve())).hex()).exists():
        ids.add(by_path.read_text().strip())
    need(len(ids) <= 1, "this is not one ledger, or not the one that was at this path")
    prunes = [segment.last["prune"] for segment in segments.values() if "prune" in segment.last]
    pruned = max((prune["through"] for prune in prunes), default=0)
    forgotten = {number for segment in segments.values() for number in segment.last.get("forget", [])}
    need(all(prune.get("damaged") in (None, *segments) for prune in prunes), "a damaged segment was pruned")
    need(all(n - 1 in segments or n - 1 <= pruned for n in segments), "a segment is missing")

    def with_segments(paths, pattern):
        for path in paths:
            if re.fullmatch("[0-9]{8}" + pattern, path.name):
                number = int(path.name[:8])
                need(number in segments or number <= pruned, f"segment {number} is missing")
                if number in segments:
                    yield path, number, segments[number]

    for number, segment in segments.items():
        need(not trusted or segment.key in trusted, f"segment {number}: its key is not trusted")
        if before := segments.get(number - 1):
            need((segment.key, before.key) not in earlier, f"segment {number}: its key is of an earlier generation")
            need(
                not before.rotates or (before.key, segment.key) in earlier, f"segment {number}: no rotation leads to it"
            )
        if (previous := segment.start.get("previous")) and (named := segments.get(previous["segment"])):
            need(named.hashes[0] == previous["hash"], f"segment {number}: previous does not fit")
        for end in segment.start["closed"]:
            if named := segments.get(end["segment"]):
                need((len(named.hashes), named.hashes[-1]) == (end["sequence"], end["hash"]), f"{end} does not fit")
        if (wrapped := ledger / f"{number:08}.key").exists():
            need(digest(wrapped.read_bytes()) == segment.start["data_key"], f"{wrapped.name} was altered")
        else:
            need(number in forgotten, f"{wrapped.name} is missing")

    pinned = {end["segment"] for segment in segments.values() for end in segment.start["closed"]}
    heads = [path for each in ids for path in (keys / "heads" / each).glob("*")]
    for path, number, segment in with_segments(heads, r"\.json"):
        stored = json.loads(path.read_bytes())
        head, end, signature = stored["head"], stored["head"]["end"], unbase64(stored["signature"], url=True)
        signed = any(signs(key, signature, b"witness head\n" + canonical(head)) for key in trusted)
        need(signed or not trusted, f"head {path.name}: not signed by a trusted key")
        need(head["ledger"] in ids and end["segment"] == number, f"head {path.name}: misplaced")
        need(segment.hashes[end["sequence"] - 1 :][:1] == [end["hash"]], f"head {path.name}: no such receipt")
        pinned.add(number)

    quantum_signed = 0
    for path, _, segment in with_segments(ledger.glob("checkpoints/*"), r"-([0-9]{10}|end)\.checkpoint"):
        (origin, size, root, *rest), signed_by = read_note(path)
        need(re.fullmatch("[1-9][0-9]*", size) and rest in ([], ["closed"]), f"{path.name}: malformed")
        signers = list(filter(signed_by, trusted))
        need(signers or not trusted, f"{path.name}: not signed by a trusted key")
        quantum = [trusted[key] for key in signers if trusted[key]]
        need(all(map(signed_by, quantum)), f"{path.name}: not signed by the ML-DSA key")
        quantum_signed += bool(quantum)
        leaves = [bytes.fromhex(each[7:]) for each in segment.hashes[: None if rest else int(size)]]
        found = (segment.id, len(leaves), merkle_root(leaves))
        need(found == (origin, int(size), unbase64(root)), f"{path.name}: does not fit its segment")
        segment.ended |= bool(rest) and path.stem.endswith("-end")

    latest = {scope: number for number, segment in segments.items() for scope in segment.start["scopes"]}
    doubts = {"no key is trusted": not trusted, "no segment has scopes": not latest}
    for number, segment in segments.items():
        stop = segment.last.get("stop")
        doubts[f"segment {number} has a gap"] = segment.gaps
        doubts[f"segment {number} breaks off"] = number in latest.values() and (not stop or stop["continued"])
        doubts[f"segment {number} has no last checkpoint"] = stop and not segment.ended
        doubts[f"segment {number} has no head"] = number not in pinned
    receipts, events = sum(len(s.hashes) for s in segments.values()), sum(s.events for s in segments.values())
    counts = {"receipts": receipts, "events": events, "checkpoints": quantum_signed}
    return counts, [doubt for doubt, holds in doubts.items() if holds]


if __name__ == "__main__":
    try:
        counts, doubts = verify(*map(Path, sys.argv[1:]))
    except Exception as error:  # noqa: BLE001 - malformed input of any kind means not intact
        sys.exit(f"not intact: {error!r}")
    for doubt in doubts:
        print("unproven:", doubt, file=sys.stderr)
    print(json.dumps(counts))
    sys.exit(3 if doubts else 0)
