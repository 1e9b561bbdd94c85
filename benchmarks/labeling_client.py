"""Send the labeling page's requests without a browser. The page's tests use it too."""

import http.client
import json
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import ArrayLike

type Status = dict[str, Any]


class RefusalError(Exception):
    """The server refused a request."""


class ApiClient:
    """A client of the local server at `url`, whose waits fail after `timeout_seconds`."""

    def __init__(self, url: str, timeout_seconds: float = 120):
        self._url = urlsplit(url)
        self._timeout_seconds = timeout_seconds

    def send_request(self, path: str, body: object = None) -> Any:
        """Send a GET request, or with a JSON `body` a POST request, and return the JSON value or the bytes."""
        connection = http.client.HTTPConnection("127.0.0.1", self._url.port, timeout=self._timeout_seconds)
        try:
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, self._url.path + path, text, {"Origin": f"http://{self._url.netloc}"})
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        if response.status != HTTPStatus.OK:
            raise RefusalError(content.decode())
        return json.loads(content) if response.getheader("Content-Type") == "application/json" else content

    def run_command(self, command_type: str, **arguments: object) -> Status:
        """Send a command, and return the status after it."""
        return self.send_request("api/command", {"type": command_type, **arguments})

    def wait_until(self, predicate: Callable[[Status], object]) -> Status:
        """Return the first status for which `predicate` holds."""
        deadline = time.monotonic() + self._timeout_seconds
        status = self.send_request("api/status", {})
        while not predicate(status):
            assert time.monotonic() < deadline, status
            status = self.send_request("api/status", {"version": status["version"]})
        return status

    def wait_for_status(self) -> Status:
        """Return the status once the server has nothing left to do."""
        return self.wait_until(
            lambda status: status["model"] and not status["activities"] and not status["is_counting"]
        )

    def draw_sphere(self, action: str, code: int | None, center: ArrayLike, radius: float) -> Status:
        """Make a stroke of the points within `radius` of `center`, in meters."""
        shape = {"type": "brush", "spheres": [[*np.asarray(center, float), radius]]}
        return self.run_command("stroke", action=action, code=code, shape=shape)
