"""A real S3-compatible server on loopback, behind a relay that can be made slow."""

import contextlib
import http.client
import http.server
import socket
import socketserver
import subprocess
import sys
import threading
import time

from harness import free_port, wait_until

ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"


def variables(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port))
            yield port
        finally:
            server.kill()


def client(port):
    import boto3

    return boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
    )


@contextlib.contextmanager
def relay(port, delay, only=b""):
    """Holds back each request that starts with `only`. Yields its port and the requests seen."""
    requests = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", port)) as server,
            ):
                threading.Thread(target=self.answer, args=[server], daemon=True).start()
                while data := self.request.recv(2**16):
                    if data.startswith((b"GET ", b"PUT ", b"HEAD ")):
                        requests.append(data[:3])
                        time.sleep(delay * data.startswith(only))
                    server.sendall(data)

        def answer(self, server):
            with contextlib.suppress(OSError):
                while data := server.recv(2**16):
                    self.request.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1], requests
        finally:
            server.shutdown()


@contextlib.contextmanager
def denying(port, is_denied, code="AccessDenied"):
    """Answers 403 where `is_denied(method, status)`, as S3 does for a role without that right."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as server:
                is_stopped = self.command == "PUT" and is_denied("PUT", 200)  # It must not arrive.
                method, sent = ("GET", {}) if is_stopped else (self.command, dict(self.headers))
                server.request(method, self.path, None if is_stopped else body, sent)
                answer = server.getresponse()
                status, headers, body = answer.status, answer.getheaders(), answer.read()
            if is_denied(self.command, status):
                body = f"<Error><Code>{code}</Code><Message>Denied</Message></Error>".encode()
                status, headers = 403, [("Content-Length", len(body))]
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = forward

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
