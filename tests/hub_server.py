"""As much of the Hub as the real client needs to push and pull, on the loopback interface."""

import base64
import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import close_session, constants, hf_api
from huggingface_hub.utils import _http

USER, TOKEN = "me", "hf_test"
REPO = r"(?P<name>[^/]+/[^/]+)"


class RefusalError(Exception):
    """Its arguments are the status, the Hub's error code and its message."""


@dataclass
class Repo:
    private: bool = False
    commits: dict = field(default_factory=dict)  # sha: {path: bytes}
    branches: dict = field(default_factory=dict)  # name: sha
    messages: list = field(default_factory=list)

    def sha(self, revision):
        if (sha := self.branches.get(revision, revision)) not in self.commits:
            raise RefusalError(404, "RevisionNotFound", "Invalid rev id")
        return sha

    def files(self, revision="main"):
        return self.commits[self.sha(revision)]

    def commit(self, files, branch="main", message="Edit"):
        sha = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[sha] = self.commits.get(self.branches.get(branch), {}) | files
        self.branches[branch] = sha
        self.messages.append(message)
        return sha


class Hub(ThreadingHTTPServer):
    """`repos` maps ids to `Repo`s, and `requests` lists each (method, path) received.

    `before(method, path)` runs ahead of each answer, and may raise a `RefusalError`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.requests = {}, []
        self.before = lambda method, path: None

    def create(self, name, files=None, *, private=False):
        repo = self.repos[name] = Repo(private)
        repo.commit({".gitattributes": b""} | (files or {}), message="initial commit")
        return repo

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        path = urlsplit(self.path).path
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.extra = {}
        self.server.requests.append((self.command, path))
        try:
            self.server.before(self.command, path)
            status, content = 200, self.route(path)
        except RefusalError as refusal:
            status, code, message = refusal.args
            self.extra |= {"X-Error-Code": code, "X-Error-Message": message}
            content = {"error": message, "url": self.extra.pop("url", None)}
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in (self.extra | {"Content-Length": len(data)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = answer

    def route(self, path):
        given = self.headers.get("Authorization")
        self.signed_in = given == f"Bearer {TOKEN}"
        if given and not self.signed_in:
            raise RefusalError(401, "", "Invalid credentials in Authorization header")
        if self.command == "POST" and not self.signed_in:
            raise RefusalError(401, "", "Invalid username or password.")
        for pattern, handle in {
            "/api/repos/create": self.create,
            "/api/validate-yaml": dict,
            f"/api/models/{REPO}(/revision/(?P<revision>[^/]+))?": self.info,
            f"/api/models/{REPO}/branch/(?P<branch>[^/]+)": self.branch,
            f"/api/models/{REPO}/preupload/(?P<branch>[^/]+)": self.preupload,
            f"/api/models/{REPO}/commit/(?P<branch>[^/]+)": self.commit,
            f"/{REPO}/resolve/(?P<revision>[^/]+)/(?P<file>.+)": self.resolve,
        }.items():
            if match := re.fullmatch(pattern, path):
                return handle(**{k: unquote(v) for k, v in match.groupdict().items() if v})
        raise RefusalError(404, "", "No such page")

    def repo(self, name):
        repo = self.server.repos.get(name)
        if repo is None or (repo.private and not self.signed_in):
            raise RefusalError(404 if self.signed_in else 401, "RepoNotFound", "Not found")
        return repo

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked.get('organization') or USER}/{asked['name']}"
        url = f"{self.server.url}/{name}"
        if not name.startswith(f"{USER}/"):
            raise RefusalError(403, "", "You don't have the rights to create a model here")
        if name in self.server.repos:
            self.extra["url"] = url
            raise RefusalError(409, "", "You already created this model repo")
        private = asked.get("private") or asked.get("visibility") == "private"
        self.server.create(name, private=private)
        return {"url": url}

    def info(self, name, revision="main"):
        repo = self.repo(name)
        siblings = [{"rfilename": path} for path in repo.files(revision)]
        return {
            "id": name,
            "private": repo.private,
            "sha": repo.sha(revision),
            "siblings": siblings,
        }

    def branch(self, name, branch):
        repo = self.repo(name)
        repo.branches[branch] = repo.sha(json.loads(self.body).get("startingPoint", "main"))
        return {}

    def preupload(self, name, branch):
        self.repo(name).sha(branch)
        regular = {"uploadMode": "regular", "shouldIgnore": False}
        return {"files": [{"path": f["path"]} | regular for f in json.loads(self.body)["files"]]}

    def commit(self, name, branch):
        repo = self.repo(name)
        header, *files = (json.loads(line)["value"] for line in self.body.splitlines())
        if header.get("parentCommit", repo.sha(branch)) != repo.sha(branch):
            raise RefusalError(412, "", "A commit has happened since")
        contents = {file["path"]: base64.b64decode(file["content"]) for file in files}
        sha = repo.commit(contents, branch, header["summary"])
        return {"commitOid": sha, "commitUrl": f"{self.server.url}/{name}/commit/{sha}"}

    def resolve(self, name, revision, file):
        repo = self.repo(name)
        self.extra["X-Repo-Commit"] = repo.sha(revision)
        if (data := repo.files(revision).get(file)) is None:
            raise RefusalError(404, "EntryNotFound", "Entry not found")
        self.extra["ETag"] = f'"{hashlib.sha1(data).hexdigest()}"'
        return data

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    """A running `Hub` that this process and its children use, signed in and with an empty cache."""
    server = Hub()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    home = tmp_path_factory.mktemp("huggingface")
    for name, value in {
        "HF_ENDPOINT": server.url,
        "HF_HOME": home,
        "HF_HUB_CACHE": home / "hub",
        "HF_TOKEN": TOKEN,
        "HF_HUB_OFFLINE": 0,
        "HF_HUB_DISABLE_TELEMETRY": 1,
        "HF_HUB_DISABLE_XET": 1,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    # The client read the environment when it was imported.
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_XET": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
    # The client would otherwise wait half a minute whenever a test takes the Hub down.
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
    close_session()
    yield server
    close_session()
    server.stop()
