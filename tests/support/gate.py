"""TLS and SASL/PLAIN in front of the mock broker, which has neither."""

import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from contextlib import suppress

from harness.servers import program

_FETCH = 1
_HANDSHAKE = 17
_VERSIONS = 18
_AUTHENTICATE = 36


def _frame(file):
    size = file.read(4)
    return file.read(int.from_bytes(size)) if size else None


class Gate(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker, folder, credentials):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.certificate = folder / "certificate"
        self.fetches = 0
        request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test"
        request += " -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", folder / "key", "-out", self.certificate]
        subprocess.run(
            [program("openssl"), *request.split(), *files], check=True, capture_output=True
        )
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(self.certificate, folder / "key")
        self._behind = int(broker.address.rpartition(":")[2])
        self._credentials = credentials
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, _):
        with (
            suppress(OSError),
            self._tls.wrap_socket(request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self._behind)) as broker,
        ):
            requests = client.makefile("rb")
            answers = broker.makefile("rb")
            admitted = False
            while frame := _frame(requests):
                api, version = struct.unpack_from(">hh", frame)
                if api == _HANDSHAKE:
                    answer = frame[4:8] + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
                elif api == _AUTHENTICATE and self._credentials in frame:
                    admitted = True
                    answer = frame[4:8] + struct.pack(">hhi", 0, -1, 0) + bytes(8 * version)
                elif admitted or api == _VERSIONS:
                    self.fetches += api == _FETCH
                    broker.sendall(len(frame).to_bytes(4) + frame)
                    # The broker must name the gate as its address.
                    answer = _frame(answers).replace(
                        *(b"127.0.0.1" + port.to_bytes(4) for port in (self._behind, self.port))
                    )
                else:
                    return
                client.sendall(len(answer).to_bytes(4) + answer)
