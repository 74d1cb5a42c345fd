"""What stands before many real servers: a proxy, here one that is slow or refuses some requests."""

import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(proxy.delays.pop() if proxy.delays else 0)
        status, answer = proxy.refusal, proxy.body
        is_poison = proxy.poison in body + self.path.encode()
        if is_poison and proxy.hang:
            proxy.hang.wait(60)
            return
        if not (proxy.refusal and is_poison):
            with closing(HTTPConnection("127.0.0.1", proxy.target)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                response = server.getresponse()
                status, answer = response.status, response.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_PATCH = forward

    def log_message(self, *arguments):
        pass


@contextmanager
def proxy_before(port):
    """Requests with its `poison` get the status `refusal`, or no answer until `hang` is set.

    `delays` are the seconds that the next requests take.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as proxy:
        proxy.target, proxy.refusal, proxy.delays = port, None, []
        proxy.poison, proxy.hang = b"poison", None
        proxy.body = b"<html>Not here</html>"
        proxy.uri = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()
