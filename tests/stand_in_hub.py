"""As much of the Hub's HTTP interface as uploading and loading a private repository takes, on loopback."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_" + "test" * 8


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle_any(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(path)
        if "/refused/" in path:
            return self.reply(403, {"error": "Forbidden"})
        if path == "/api/validate-yaml":
            return self.reply(200, {})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply(401, {"error": "Invalid credentials"})
        if path == "/api/repos/create":
            wanted = json.loads(body)
            name = f"{wanted['organization']}/{wanted['name']}"
            if (name, "main") not in hub.revisions:
                hub.add(name, "main", {})
                hub.private |= {name} if wanted.get("private") or wanted.get("visibility") == "private" else set()
            return self.reply(200, {"url": f"{hub.address}/{name}"})
        if found := re.fullmatch(r"/api/models/(.+)/(branch|preupload|commit)/(.+)", path):
            if found[2] == "commit":
                files = [row["value"] for row in map(json.loads, body.splitlines()) if row["key"] == "file"]
                commit = hub.add(
                    found[1], found[3], {file["path"]: base64.b64decode(file["content"]) for file in files}
                )
                return self.reply(200, {"commitOid": commit, "commitUrl": f"{hub.address}/{found[1]}/commit/{commit}"})
            files = json.loads(body or "{}").get("files", [])
            return self.reply(
                200, {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]}
            )
        found = re.fullmatch(r"/(?:api/models/)?([^/]+/[^/]+)(?:/(resolve|revision|tree)/([^/]+)/?(.*))?", path)
        if not found or (found[1], found[3] or "main") not in hub.revisions:
            return self.reply(404, X_Error_Code="RevisionNotFound")
        commit, files = hub.revisions[found[1], found[3] or "main"]
        if found[2] == "tree":
            listed = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
            return self.reply(200, [entry for entry in listed if entry["path"].startswith(found[4])])
        if found[2] != "resolve":
            return self.reply(
                200,
                {
                    "id": found[1],
                    "sha": commit,
                    "private": found[1] in hub.private,
                    "siblings": [{"rfilename": name} for name in files],
                },
            )
        if found[4] not in files:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.reply(200, files[found[4]], X_Repo_Commit=commit, ETag=hashlib.sha1(files[found[4]]).hexdigest())

    do_GET = do_HEAD = do_POST = handle_any


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address, self.revisions, self.requests = f"http://127.0.0.1:{self.server_port}", {}, []
        self.private = set()

    def add(self, repository, branch, files):
        commit = hashlib.sha1(repr((repository, sorted(files.items()))).encode()).hexdigest()
        self.revisions[repository, branch] = self.revisions[repository, commit] = (commit, files)
        return commit
