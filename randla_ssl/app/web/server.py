"""An HTTP server that accepts requests only from its own page on this machine.

Any web page can send requests to a local port, so their Host and Origin are checked. Any account on the machine can
connect too, so every path starts with a random token. A cookie is unsuitable, because browsers send it to every port
of the host.
"""

import contextlib
import itertools
import re
import secrets
import socket
import tempfile
import threading
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from randla_ssl.errors import InputError

HOST = "127.0.0.1"
DEFAULT_PORT = 8080
MAX_PORT = 65535
TOKEN_BYTES = 24
SHUTDOWN_TIMEOUT_SECONDS = 5
# The page runs only its own script, connects to no other origin, and cannot be embedded in another page.
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@contextlib.contextmanager
def bind_socket(port: int | None) -> Iterator[socket.socket]:
    """Listen on the loopback interface for the duration of a `with` block.

    Args:
        port: The port. With None, it is the first free one from 8080. With 0, the operating system chooses it.

    Yields:
        The socket.

    Raises:
        InputError: `port` is out of range or unavailable.
    """
    if port is not None and not 0 <= port <= MAX_PORT:
        raise InputError(f"--port {port}: must be between 0 and {MAX_PORT}")
    for candidate in itertools.chain(range(DEFAULT_PORT, MAX_PORT), [0]) if port is None else [port]:
        try:
            server_socket = socket.create_server((HOST, candidate))
        except OSError:
            continue
        with server_socket:
            # The accepted sockets inherit this. Without it, a small response can be delayed by 40 ms.
            server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield server_socket
        return
    raise InputError(f"--port {port}: is in use, or not allowed")


@contextlib.contextmanager
def run_server(application: ASGIApp, server_socket: socket.socket) -> Iterator[str]:
    """Serve `application` in a thread for the duration of a `with` block.

    Args:
        application: The application. It sees only the requests that pass the checks.
        server_socket: The result of `bind_socket`.

    Yields:
        The page's URL, with a new access token.
    """
    token = secrets.token_hex(TOKEN_BYTES)
    config = uvicorn.Config(
        _add_access_control(application, token),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    url = f"http://{HOST}:{server_socket.getsockname()[1]}/{token}/"
    thread = threading.Thread(target=server.run, args=([server_socket],), daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def create_redirect_file(url: str, directory: Path) -> Iterator[Path]:
    """Create a temporary HTML file that only this account can read, and that redirects to the page.

    Every account can read a browser's command line, so the token in `url` must not appear there.

    Args:
        url: The page's URL.
        directory: Where to create the file. Sandboxed browsers cannot read the system's temporary directory.

    Yields:
        The file's absolute path.
    """
    with tempfile.NamedTemporaryFile("w", dir=directory, prefix="open-", suffix=".html", delete_on_close=False) as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={url}">')
        file.close()
        yield Path(file.name).absolute()


def _add_access_control(application: ASGIApp, token: str) -> ASGIApp:
    """Wrap `application`, so that it receives only same-origin requests for the paths under `/token/`."""
    router = Router([Mount(f"/{token}", application)])

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        request_token = scope["path"].removeprefix("/").partition("/")[0]
        handler: ASGIApp = router
        if not _is_local_same_origin(Headers(scope=scope), scope["method"]):
            handler = PlainTextResponse("Only the labeling page itself may connect.\n", HTTPStatus.FORBIDDEN)
        elif not secrets.compare_digest(request_token.encode(errors="replace"), token.encode()):
            handler = PlainTextResponse("Open the full URL that randla-ssl label printed.\n", HTTPStatus.FORBIDDEN)
        await handler(scope, receive, send_with_headers)

    return handle_request


def _is_local_same_origin(headers: Headers, method: str) -> bool:
    # The check of the host prevents DNS rebinding. It accepts any port, for SSH tunnels.
    host = ",".join(headers.getlist("host"))
    if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host):
        return False
    origins = headers.getlist("origin")
    # Browsers omit the header from a same-origin GET request, but never from a POST request.
    return origins == [f"http://{host}"] or (not origins and method in ("GET", "HEAD"))
