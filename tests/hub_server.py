"""A stand-in for the Hugging Face Hub on loopback, with as much of its API as a push and a pull need."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

WRITE_TOKEN, READ_TOKEN = "hf_made_up_write", "hf_made_up_read"
ROLES = {f"Bearer {WRITE_TOKEN}": "write", f"Bearer {READ_TOKEN}": "read"}
USER = "ada"
PAGE_SIZE = 3
REPO = r"([^/]+/[^/]+)"
DATASET = r"datasets/[^/]+/[^/]+"  # a data set is added under a name of this form


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=dict)  # commit id: {file name: bytes}, oldest first

    def commit(self, files):
        sha = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[sha] = files
        return sha

    @property
    def head(self):
        return next(reversed(self.commits))

    @property
    def files(self):
        return self.commits[self.head]


class Refusal(Exception):
    def __init__(self, status, code="", message="refused"):
        self.status, self.headers = status, {"X-Error-Code": code, "X-Error-Message": message}


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.lfs, self.requests = {}, {}, []
        self.broken = {}  # a pattern for "METHOD /path": the status to answer it with
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, files, **settings):
        self.repos[name] = Repo(**settings)
        return self.repos[name].commit({".gitattributes": b"*.safetensors filter=lfs\n", **files})

    def stop(self):
        self.shutdown()
        self.server_close()

    def environment(self, home):
        """What points a child process at this server and at nothing else. Without Xet, the client uploads by LFS."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN": WRITE_TOKEN,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub = self.server
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.role = ROLES.get(self.headers.get("Authorization"))
        request = f"{self.command} {unquote(urlsplit(self.path).path)}"
        hub.requests.append(request)
        routes = {
            "GET /api/whoami-v2": self.whoami,
            "POST /api/repos/create": self.create,
            "POST /api/validate-yaml": self.validate,
            f"GET /api/models/{REPO}(?:/revision/(.+))?": self.info,
            f"GET /api/({DATASET})(?:/revision/(.+))?": self.info,
            f"(?:HEAD|GET) /({DATASET})/resolve/([^/]+)/(.+)": self.download,
            f"GET /api/models/{REPO}/tree/([^/]+)": self.tree,
            f"GET /api/({DATASET})/tree/([^/]+)": self.tree,
            f"POST /api/models/{REPO}/preupload/main": self.preupload,
            f"POST /{REPO}.git/info/lfs/objects/batch": self.lfs_batch,
            "PUT /lfs/(.+)": self.lfs_put,
            f"POST /api/models/{REPO}/commit/main": self.commit,
            f"(?:HEAD|GET) /{REPO}/resolve/([^/]+)/(.+)": self.download,
        }
        self.extra, status = {}, 200
        try:
            for pattern, broken in hub.broken.items():
                if re.search(pattern, request):
                    raise Refusal(broken)
            for pattern, route in routes.items():
                if match := re.fullmatch(pattern, request):
                    body = route(*match.groups())
                    break
            else:
                raise Refusal(404, "EntryNotFound")
        except Refusal as refusal:
            status, body = refusal.status, {"error": "refused", "url": f"{hub.url}/{USER}/exists"}
            self.extra |= refusal.headers
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**self.extra, "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *args):
        pass

    def logged_in(self):
        if not self.role:
            raise Refusal(401, message="Invalid credentials in Authorization header")

    def may_write(self, name):
        self.logged_in()
        if self.role != "write" or not name.startswith(f"{USER}/"):
            raise Refusal(403)

    def find(self, name, revision):
        repo = self.server.repos.get(name)
        if repo is None or (repo.private and not self.role):
            raise Refusal(404 if self.role else 401, "RepoNotFound")
        sha = repo.head if revision in (None, "main") else revision
        if sha not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        return repo, sha, repo.commits[sha]

    def whoami(self):
        self.logged_in()
        return {"name": USER, "orgs": [], "auth": {"accessToken": {"role": self.role}}}

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        self.may_write(name)
        if name in self.server.repos:
            raise Refusal(409)
        self.server.add(name, {}, private=asked.get("visibility") == "private" or asked.get("private", False))
        return {"url": f"{self.server.url}/{name}"}

    def validate(self):
        content = json.loads(self.body)["content"]
        if content.startswith("---\n") and not isinstance(yaml.safe_load(content.split("---\n")[1]), dict):
            raise Refusal(400)
        return {}

    def info(self, name, revision):
        repo, sha, files = self.find(name, revision)
        siblings = [{"rfilename": path, "size": len(data)} for path, data in files.items()]
        return {"id": name, "sha": sha, "private": repo.private, "siblings": siblings}

    def tree(self, name, revision):
        """List the files in pages, which the Link header connects."""
        files = list(self.find(name, revision)[2].items())
        url = urlsplit(self.path)
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + PAGE_SIZE
        if end < len(files):
            self.extra["Link"] = f'<{self.server.url}{url.path}?cursor={end}>; rel="next"'
        return [{"type": "file", "path": path, "size": len(data), "oid": "0" * 40} for path, data in files[start:end]]

    def preupload(self, name):
        self.may_write(name)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    def lfs_batch(self, name):
        self.may_write(name)
        objects = json.loads(self.body)["objects"]
        return {
            "objects": [o | {"actions": {"upload": {"href": f"{self.server.url}/lfs/{o['oid']}"}}} for o in objects]
        }

    def lfs_put(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise Refusal(400)
        self.server.lfs[oid] = self.body
        return {}

    def commit(self, name):
        self.may_write(name)
        repo, _, files = self.find(name, "main")
        files = dict(files)
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.lfs[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        sha = repo.commit(files)
        return {"commitUrl": f"{self.server.url}/{name}/commit/{sha}", "commitOid": sha}

    def download(self, name, revision, path):
        repo, sha, files = self.find(name, revision)
        if repo.gated:
            raise Refusal(403, "GatedRepo")
        self.extra["X-Repo-Commit"] = sha
        if path not in files:
            raise Refusal(404, "EntryNotFound")
        self.extra["ETag"] = f'"{hashlib.sha256(files[path]).hexdigest()}"'
        return files[path]
