"""A server that follows Grafana's documented folder and dashboard API, errors included."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROLES = {
    "Bearer editor": "Editor",
    "Bearer viewer": "Viewer",
    "Basic " + base64.b64encode(b"admin:p@ss").decode(): "Editor",
}


class Grafana:
    def __init__(self):
        self.folders = {}
        self.boards = {}
        self.provisioned = set()
        self.broken = False

    def answer(self, role, method, path, body):
        if not path.startswith("/grafana/api/"):
            return 404, {"message": "Not found"}
        path = path.removeprefix("/grafana/api")
        if role is None:
            return 401, {"message": "Unauthorized"}
        if self.broken:
            return 500, {"message": "database is locked"}
        if method == "GET" and path.startswith("/folders/"):
            stored_folder = self.folders.get(path.removeprefix("/folders/"))
            return (200, stored_folder) if stored_folder else (404, {"message": "Folder not found"})
        if role != "Editor":
            return 403, {"message": "Access denied"}
        if (method, path) == ("POST", "/folders"):
            if body["uid"] in self.folders:
                return 409, {"message": "A folder with the same uid already exists"}
            return 200, self.folders.setdefault(body["uid"], body)
        if (method, path) == ("POST", "/dashboards/db"):
            return self._save(body["dashboard"], body.get("folderUid"), body.get("overwrite"))
        return 404, {"message": "Not found"}

    def _save(self, board, folder, overwrite):
        uid = board["uid"]
        earlier = self.boards.get(board["uid"], {})
        if not board.get("title") or len(uid) > 40 or (folder and folder not in self.folders):
            return 400, {"message": "Invalid dashboard"}
        if board.get("id") and not earlier:
            return 404, {"message": "Dashboard not found", "status": "not-found"}
        if uid in self.provisioned:
            return 400, {"message": "Cannot save provisioned dashboard"}
        if earlier and not overwrite and board.get("version") != earlier["version"]:
            return 412, {"message": "The dashboard has been changed", "status": "version-mismatch"}
        self.boards[uid] = board | {"version": earlier.get("version", 0) + 1, "folder": folder}
        return 200, {"uid": uid, "url": f"/grafana/d/{uid}/title", "status": "success"}


@contextmanager
def grafana_server():
    """Yields its state, which has its `url`."""
    grafana = Grafana()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request_body = json.loads(
                self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}"
            )
            role = ROLES.get(self.headers.get("Authorization"))
            status, body = grafana.answer(role, self.command, self.path, request_body)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        grafana.url = f"http://127.0.0.1:{server.server_port}/grafana"
        try:
            yield grafana
        finally:
            server.shutdown()
