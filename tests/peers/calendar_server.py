"""An OpenTimestamps calendar on the loopback port that is its argument. Its proofs stay pending."""

import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentimestamps.core.notary import PendingAttestation
from opentimestamps.core.op import OpAppend, OpPrepend, OpSHA256
from opentimestamps.core.serialize import BytesSerializationContext
from opentimestamps.core.timestamp import Timestamp

PORT = int(sys.argv[1])


def promise(digest):
    proof = tip = Timestamp(digest)
    now = int(time.time()).to_bytes(4, "big")
    for op in [OpAppend(os.urandom(16)), OpSHA256(), OpPrepend(now), OpAppend(os.urandom(8))]:
        tip = tip.ops.add(op)
    tip.attestations.add(PendingAttestation(f"http://127.0.0.1:{PORT}"))
    context = BytesSerializationContext()
    proof.serialize(context)
    return context.getbytes()


class Calendar(BaseHTTPRequestHandler):
    def do_POST(self):
        digest = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/digest":
            self.send_error(404)
            return
        proof = promise(digest)
        self.send_response(200)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(len(proof)))
        self.end_headers()
        self.wfile.write(proof)


ThreadingHTTPServer(("127.0.0.1", PORT), Calendar).serve_forever()
