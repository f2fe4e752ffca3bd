"""A model hub on the loopback interface. Like the real one, it redirects weights to a second server."""

import hashlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

MODEL = "acme/tiny"


@dataclass
class Request:
    server: str  # "hub" or "storage"
    method: str
    name: str
    authorization: str | None
    offset: int


def etag_of(name, data):
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def reply(self, status, headers=None, length=0):
        self.send_response(status)
        for name, value in ({"Content-Length": length} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_file(self, data, headers=None):
        offset = self.offset if self.server.hub.resumes else 0
        if offset:
            headers = (headers or {}) | {"Content-Range": f"bytes {offset}-{len(data) - 1}/{len(data)}"}
        self.reply(206 if offset else 200, headers, len(data) - offset)
        if self.command == "GET":
            self.wfile.write(data[offset:])

    def send_part(self, data, count):
        """Promises the rest of the file, but sends `count` bytes of it and hangs up."""
        self.reply(206 if self.offset else 200, length=len(data) - self.offset)
        self.wfile.write(data[self.offset : self.offset + count])
        self.close_connection = True

    def do_GET(self):
        hub = self.server.hub
        model, _, rest = self.path[1:].partition("/resolve/")
        revision, name = map(unquote, rest.split("/", 1))
        self.offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        hub.requests.append(
            Request(self.server.role, self.command, name, self.headers["Authorization"], self.offset)
        )
        commit = hub.refs.get(revision, revision)

        if self.server.role == "storage":
            fault = hub.faults.pop(0) if hub.faults and self.command == "GET" else Handler.send_file
            fault(self, hub.commits[commit][name])
        elif hub.outage:
            self.reply(hub.outage)
        elif model in hub.former_names:
            self.reply(307, {"Location": self.path.replace(model, MODEL)})
        elif model != MODEL:
            self.reply(401, {"X-Error-Code": "RepoNotFound"})
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        elif commit not in hub.commits:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif name not in hub.commits[commit]:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        else:
            self.offer(commit, name, hub.commits[commit][name])

    def do_HEAD(self):
        self.do_GET()

    def offer(self, commit, name, data):
        etag = f'"{etag_of(name, data)}"'
        if name.endswith(".safetensors"):
            linked = {"X-Repo-Commit": commit, "X-Linked-ETag": etag, "X-Linked-Size": len(data)}
            self.reply(302, linked | {"Location": self.server.hub.storage_url + self.path})
        else:
            self.send_file(data, {"X-Repo-Commit": commit, "ETag": etag})


class Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """Some clients are killed on purpose, so a broken connection is no news."""


class MockHub:
    def __init__(self):
        self.commits = {}
        self.refs = {}
        self.requests = []
        self.token = None  # gates the model
        self.outage = None  # an HTTP status to give for everything
        self.resumes = True
        self.former_names = []
        self.faults = []  # each takes a Handler and the file's bytes, and answers one request for weights
        self.servers = []
        self.url = self.serve("hub")
        self.storage_url = self.serve("storage")

    def serve(self, role):
        server = Server(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(b"commit %d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self):
        """The offset of each request for the bytes of weights."""
        return [
            request.offset
            for request in self.requests
            if (request.server, request.method) == ("storage", "GET")
        ]

    def use(self, monkeypatch, home, cache):
        """Has this process, and those that it starts, ask this hub without a token."""
        for name in ("HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"HF_ENDPOINT": self.url, "HF_HOME": home, "HF_HUB_CACHE": cache}.items():
            monkeypatch.setenv(name, str(value))

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()
