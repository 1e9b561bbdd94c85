"""The page's files and its API. The handlers block, so each runs in a worker thread."""

import json
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from randla_ssl.app.actions import Command, CommandRunner
from randla_ssl.app.editing.point_sets import Position, Record
from randla_ssl.app.index.blocks import Node
from randla_ssl.app.session import Session, SessionClosedError
from randla_ssl.app.statistics import StatisticsUpdater
from randla_ssl.app.web import messages
from randla_ssl.errors import InputError

STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
# A request for the status returns after this long even if nothing has changed.
POLL_TIMEOUT_SECONDS = 20


class StatusRequest(Record, frozen=True):
    """Asks for the status as soon as its version differs from `version`."""

    version: int = -1


class NodesRequest(Record, frozen=True):
    """Asks for the description of the nodes from the id `start` on."""

    start: pydantic.NonNegativeInt = 0


class PointsRequest(Record, frozen=True):
    """Asks for the points of some nodes."""

    node_ids: list[pydantic.NonNegativeInt]


class ClassesRequest(Record, frozen=True):
    """Asks for the classes of some nodes, each with the key that the page has for it. The user looks at `focus`."""

    nodes: list[tuple[pydantic.NonNegativeInt, int | None]]
    focus: Position


def create_application(session: Session, statistics: StatisticsUpdater, title: str) -> Starlette:
    """Create the application that serves a session.

    Args:
        session: The session.
        statistics: Its statistics.
        title: The name of the file or the directory.

    Returns:
        The application, without access control.

    Raises:
        InputError: The package was installed without its client.
    """
    if not (STATIC_DIRECTORY / "index.html").exists():
        raise InputError(f"{STATIC_DIRECTORY}: the labeling page's client is not built; install the package with pip")
    runner = CommandRunner(session, statistics)

    def get_node(node_id: int) -> Node:
        if node_id >= len(session.index.nodes):
            raise InputError(f"There is no node with the id {node_id}.")
        return session.index.nodes[node_id]

    def send_status(request: StatusRequest) -> object:
        session.wait_until(lambda: session.version != request.version, POLL_TIMEOUT_SECONDS)
        return messages.describe_status(session, statistics.summary)

    def send_nodes(request: NodesRequest) -> object:
        return [messages.describe_node(node) for node in session.index.nodes[request.start :]]

    def send_points(request: PointsRequest) -> bytes:
        nodes = map(get_node, request.node_ids)
        return b"".join(messages.encode_points(node, session.index.intensity_range) for node in nodes)

    def send_classes(request: ClassesRequest) -> bytes:
        session.focus = np.array(request.focus)
        states = session.states
        with session.mark_interactive():
            parts = [messages.encode_classes(session, states, get_node(node_id), key) for node_id, key in request.nodes]
        return b"".join(parts)

    def run_command(command: Command) -> object:
        runner.run_command(command)
        return messages.describe_status(session, statistics.summary)

    def send_report(request: Request) -> Response:
        # The report needs the learner, so TensorFlow is loaded by the time that it is written.
        session.wait_for_learner()
        from randla_ssl.app.report import write_report

        write_report(session, statistics.wait_for_summary(), title)
        return HTMLResponse(session.directory.report_path.read_bytes())

    def send_model_report(request: Request) -> Response:
        if not session.directory.run.report_path.exists():
            raise InputError("No model has been saved.")
        return HTMLResponse(session.directory.run.report_path.read_bytes())

    def describe_closing(request: Request, error: Exception) -> Response:
        return _create_response({"error": str(session.failure or "")}, HTTPStatus.SERVICE_UNAVAILABLE)

    routes = [
        Route("/api/project", lambda request: _create_response(messages.describe_project(session, title))),
        _create_route("/api/status", StatusRequest, send_status),
        _create_route("/api/nodes", NodesRequest, send_nodes),
        _create_route("/api/points", PointsRequest, send_points),
        _create_route("/api/classes", ClassesRequest, send_classes),
        _create_route("/api/command", Command, run_command),
        Route("/report", send_report),
        Route("/model-report", send_model_report),
        Mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True)),
    ]
    handlers: dict[Any, Callable[[Request, Exception], Response]] = {
        InputError: _describe_refusal,
        pydantic.ValidationError: _describe_refusal,
        SessionClosedError: describe_closing,
    }
    return Starlette(routes=routes, exception_handlers=handlers)


def _create_route(path: str, body_type: Any, handler: Callable[[Any], object]) -> Route:
    """Create a POST route whose `handler` takes the validated JSON body, and returns bytes or a JSON value."""
    adapter = pydantic.TypeAdapter(body_type)

    async def handle_request(request: Request) -> Response:
        body = adapter.validate_json(await request.body())
        return await run_in_threadpool(lambda: _create_response(handler(body)))

    return Route(path, handle_request, methods=["POST"])


def _create_response(content: object, status: HTTPStatus = HTTPStatus.OK) -> Response:
    if isinstance(content, bytes):
        return Response(content, status, media_type="application/octet-stream")
    # ASCII escapes also carry a path that is not valid Unicode.
    return Response(json.dumps(content, allow_nan=False), status, media_type="application/json")


def _describe_refusal(request: Request, error: Exception) -> Response:
    return _create_response({"error": str(error)}, HTTPStatus.UNPROCESSABLE_CONTENT)
