"""A reverse proxy on loopback that ends TLS, takes a prefix off each path, and passes on `Host`."""

import http.client
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_OWN_HEADERS = "connection", "transfer-encoding"


@contextmanager
def tls_proxy(port, prefix, folder):
    """Gives the address under which the server on `port` appears."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)

    class Forwarder(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            headers = {name: value for name, value in self.headers.items() if name.lower() not in _OWN_HEADERS}
            headers |= {"X-Forwarded-Proto": "https", "X-Forwarded-For": "192.0.2.1"}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as server:
                server.request(self.command, self.path.removeprefix(prefix), body, headers)
                reply = server.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() not in _OWN_HEADERS:
                        self.send_header(name, value)
                self.end_headers()
                while chunk := reply.read1():
                    self.wfile.write(chunk)

        do_GET = do_POST = do_PATCH = do_DELETE = forward

        def handle(self):
            with suppress(OSError):  # The browser drops connections that it turns out not to need.
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder, bind_and_activate=False) as proxy:
        proxy.request_queue_size = 64
        proxy.server_bind()
        proxy.server_activate()
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}{prefix}/"
        finally:
            proxy.shutdown()
