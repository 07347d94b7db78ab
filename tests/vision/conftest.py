import functools
import hashlib
import http.server
import threading

import pytest


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", len(body or b"") + self.server.withheld)
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A local server and an empty home. `publish` serves bytes and returns their MD5 sum."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Site) as server:
        server.files, server.asked, server.withheld = {}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"

        def publish(name, body):
            server.files[f"/{name}"] = body
            return hashlib.md5(body).hexdigest()

        server.publish = publish
        threading.Thread(target=functools.partial(server.serve_forever, 0.01), daemon=True).start()
        yield server
        server.shutdown()
