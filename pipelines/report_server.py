"""The reports over HTTP, since a browser follows no link from Dagster's UI to a local file."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.reports import get_report_path
from tastemap.warehouse.store.manifest import list_datasets

REPORTS_URL_VARIABLE = "TASTEMAP_REPORTS_URL"


@contextmanager
def serve_reports(home: Home, host: str) -> Iterator[str]:
    """Yield the reports' base URL. It holds a random token, so no other site can guess it."""
    prefix = f"/{secrets.token_urlsafe(16)}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            paths = [get_report_path(home, name) for name in list_datasets(home)]
            path = {f"{prefix}/{path.name}": path for path in paths}.get(self.path)
            if path is None or not path.exists():
                self.send_error(HTTPStatus.NOT_FOUND, "There is no such report yet")
                return
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(path.read_bytes())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}{prefix}"
        finally:
            server.shutdown()
