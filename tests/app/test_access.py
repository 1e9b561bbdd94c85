import http.client
import stat
from urllib.parse import urlsplit

import pytest
from starlette.responses import PlainTextResponse

from randla_ssl import InputError
from randla_ssl.app.web.server import bind_socket, create_redirect_file, run_server


@pytest.fixture(scope="module")
def page_url():
    with bind_socket(0) as server_socket, run_server(PlainTextResponse("page"), server_socket) as url:
        assert server_socket.getsockname()[0] == "127.0.0.1"
        yield urlsplit(url)


def send_request(page_url, path=None, method="GET", **headers):
    """Send a request to the test's own server. Only `headers` may name other hosts."""
    connection = http.client.HTTPConnection("127.0.0.1", page_url.port, timeout=30)
    connection.request(method, path or page_url.path, headers=headers)
    response = connection.getresponse()
    connection.close()
    return response


def test_requests_with_the_token_are_accepted(page_url):
    response = send_request(page_url)
    assert response.status == 200
    assert "frame-ancestors 'none'" in response.getheader("Content-Security-Policy")
    assert send_request(page_url, method="POST", Origin=f"http://{page_url.netloc}").status == 200
    # An SSH tunnel may have another local port.
    assert send_request(page_url, method="POST", Origin="http://localhost:9", Host="localhost:9").status == 200


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_requests_without_the_token_are_rejected(page_url, method):
    for path in ("/", "/index.html", "/api/command", page_url.path[:-2], f"/{'0' * 48}/", "/%C3%A9/"):
        assert send_request(page_url, path, method, Origin=f"http://{page_url.netloc}").status == 403


def test_each_server_has_its_own_token(page_url):
    with bind_socket(0) as server_socket, run_server(PlainTextResponse("page"), server_socket) as second_url:
        assert send_request(urlsplit(second_url), page_url.path).status == 403


def test_redirect_file_is_private_and_temporary(page_url, tmp_path):
    with create_redirect_file(page_url.geturl(), tmp_path) as path:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert page_url.geturl() in path.read_text()
    assert not path.exists()


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": "http://other.invalid", "Host": "other.invalid"},
        {"Host": "localhost.other.invalid"},
    ],
)
def test_other_origins_and_hosts_are_rejected(page_url, method, headers):
    assert send_request(page_url, method=method, **headers).status == 403


def test_post_without_an_origin_is_rejected(page_url):
    assert send_request(page_url, method="POST").status == 403


@pytest.mark.slow
@pytest.mark.parametrize("path", ["edits.sqlite", "clicks.csv", "../__init__.py", "%2e%2e/__init__.py"])
def test_only_the_client_files_are_served(page, path):
    url = urlsplit(page.url)
    assert send_request(url, url.path + path).status == 404


def test_unavailable_port_is_rejected(page_url):
    with pytest.raises(InputError, match="in use"), bind_socket(page_url.port):
        pass
    with pytest.raises(InputError, match="between 0 and 65535"), bind_socket(70_000):
        pass
