"""An RFC 3161 authority on loopback. Its arguments are a port and a command that turns a query into a reply."""

import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock

PORT, *COMMAND = sys.argv[1:]
# OpenSSL counts in a file that it does not lock.
SERIAL = Lock()


class Authority(BaseHTTPRequestHandler):
    def do_POST(self):
        query = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Type"] != "application/timestamp-query":
            self.send_error(415)
            return
        with SERIAL:
            reply = subprocess.check_output(COMMAND, input=query)
        self.send_response(200)
        self.send_header("Content-Type", "application/timestamp-reply")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


ThreadingHTTPServer(("127.0.0.1", int(PORT)), Authority).serve_forever()
