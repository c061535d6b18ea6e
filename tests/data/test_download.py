"""Retrying and resuming, against a scripted server of the test's own on loopback."""

import email.utils
import errno
import http.server
import logging
import os
import random
import re
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest
import urllib3

from pacsmooth.data.official import download
from pacsmooth.data.official.download import DownloadError
from pacsmooth.runtime import console

CONTENT = random.Random(0).randbytes(10_000)
OTHER = random.Random(1).randbytes(12_000)
BAD_CERTIFICATE = ssl.SSLCertVerificationError(1, "[SSL: CERTIFICATE_VERIFY_FAILED] certificate has expired")
ALL_WAITS = [1, 2, 4, 8, 16, 32, 60]


@dataclass
class Reply:
    """By default, a faithful answer."""

    status: int | None = None  # An error to answer with; 0 hangs up without a word.
    headers: dict = field(default_factory=dict)
    content: bytes = CONTENT
    ranges: bool = True
    chunked: bool = False
    cut: int | None = None  # How many bytes of the body are sent,
    stall: bool = False  # unless the rest follows once the test sets `server.released`.


class Mirror(http.server.BaseHTTPRequestHandler):
    """Gives the replies of `server.script` in turn, and the last one for ever."""

    def do_GET(self):
        server = self.server
        start = int(re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", "bytes=0-"))[1])
        reply = server.script[min(len(server.starts), len(server.script) - 1)]
        server.starts.append(start)
        if reply.status == 0:
            return
        if len(server.starts) > 100:  # Ends a client that would never give up.
            reply = Reply(410)
        start, size = start if reply.ranges else 0, len(reply.content)
        status = reply.status or (416 if start >= size else 206 if start else 200)
        body = reply.content[start:] if status < 300 else b""
        headers = {"Transfer-Encoding": "chunked"} if reply.chunked else {"Content-Length": len(body)}
        if status == 206:
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        self.send_response(status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if reply.chunked:
            self.wfile.write(b"%x\r\n" % len(body))
            body += b"\r\n0\r\n\r\n"
        self.wfile.write(body[: reply.cut])
        if reply.stall:
            server.released.wait()
            self.wfile.write(body[reply.cut :])

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The waits between attempts, which take no time."""
    monkeypatch.setenv("no_proxy", "*")
    waits = []
    monkeypatch.setattr(download, "sleep", waits.append)
    return waits


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.starts, server.released = [], threading.Event()
        server.handle_error = lambda *arguments: None  # Clients hang up on a stalled reply.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def target(tmp_path):
    return tmp_path / "file"


@pytest.fixture
def get(server, target):
    """Download, and check that the file is all that is left. Returns the byte each request started at."""

    def get(*script, mirrors=1):
        server.script, server.starts = script, []
        download.download([server.url] * mirrors, target, is_intact)
        assert contents(target) == [target.read_bytes()] == [CONTENT]
        return server.starts

    return get


def is_intact(path):
    return path.read_bytes() == CONTENT


def contents(target):
    return sorted((path.read_bytes() for path in target.parent.iterdir()), key=len)


def leave(target, content, tag="0"):
    piece = target.with_name(f".partial-{tag * 8}-{target.name}")
    piece.write_bytes(content)
    return piece


def await_bytes(target, size):
    deadline = time.monotonic() + 60
    while download.resumable_bytes(target) < size:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_busy_cutting_stalling_mirror(get, waits, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    script = Reply(503), Reply(0), Reply(cut=1000), Reply(429), Reply(cut=500, stall=True), Reply()
    assert get(*script) == [0, 0, 0, 1000, 1000, 1500]
    assert waits == [1, 2, 1, 2, 1]


@pytest.mark.parametrize("chunked", [False, True])
def test_attempts_that_progress_use_no_patience(get, waits, chunked):
    assert get(Reply(cut=600, chunked=chunked)) == list(range(0, 10_000, 600))
    assert set(waits) == {1}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(Reply(503), "HTTP 503"), (Reply(0), "cut off"), (Reply(cut=100, ranges=False), "truncated after 100")],
)
def test_patience_ends(get, waits, reply, cause):
    with pytest.raises(DownloadError, match=f"{cause}.*gave up after 8 attempts"):
        get(reply)
    assert waits == ALL_WAITS


@pytest.mark.parametrize("status", [401, 403, 404, 416])
def test_a_refusal_moves_on_at_once(get, waits, status):
    assert get(Reply(status), Reply(), mirrors=2) == [0, 0]
    assert not waits


def test_the_next_mirror_resumes(get):
    assert get(Reply(cut=700), Reply(404), Reply(), mirrors=2) == [0, 700, 700]


@pytest.mark.parametrize(
    ("header", "wait"), [("20", 20), ("0", 1), ("-5", 1), ("86400", 1), ("nan", 1), ("soon", 1)]
)
def test_retry_after(get, waits, header, wait):
    get(Reply(503, {"Retry-After": header}), Reply())
    assert waits == [wait]


def test_retry_after_as_a_date(get, waits):
    get(Reply(503, {"Retry-After": email.utils.formatdate(time.time() + 100, usegmt=True)}), Reply())
    assert waits == [pytest.approx(100, abs=20)]


def test_no_network_fails_in_seconds(target, waits):
    leave(target, CONTENT[:100])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(DownloadError, match="no connection"):
            download.download([f"http://127.0.0.1:{closed.getsockname()[1]}/"], target, is_intact)
    assert waits == [1, 2]
    assert contents(target) == [CONTENT[:100]]


@pytest.mark.parametrize(
    ("answers", "reason", "expected"),
    [(0, TimeoutError(), []), (1, TimeoutError(), ALL_WAITS), (1, BAD_CERTIFICATE, [1])],
)
def test_failures_to_connect(get, server, waits, monkeypatch, answers, reason, expected):
    connect = urllib3.util.connection.create_connection

    def failing(*arguments, **options):
        if len(server.starts) < answers:
            return connect(*arguments, **options)
        raise reason

    monkeypatch.setattr(urllib3.util.connection, "create_connection", failing)
    with pytest.raises(DownloadError, match="no connection"):
        get(Reply(503))
    assert waits == expected


@pytest.mark.parametrize(
    ("kept", "script", "starts"),
    [
        pytest.param(CONTENT[:900], [Reply(ranges=False)], [900], id="range ignored"),
        pytest.param(CONTENT[:900], [Reply(206, ranges=False)], [900], id="range from 0"),
        pytest.param(
            CONTENT[:900], [Reply(ranges=False, cut=50), Reply()], [900, 900], id="the longer is kept"
        ),
        pytest.param(
            CONTENT[:900],
            [Reply(headers={"Content-Range": "bytes 950-9999/10000"})],
            [900, 0],
            id="another range",
        ),
        pytest.param(CONTENT[:900], [Reply(headers={"Content-Range": "?"})], [900, 0], id="garbled range"),
        pytest.param(CONTENT[:900], [Reply(416), Reply()], [900, 0], id="range refused"),
        pytest.param(CONTENT, [Reply()], [10_000], id="already whole"),
        pytest.param(OTHER, [Reply(cut=6000)], [12_000, 0, 6000], id="too long"),
        pytest.param(OTHER[:9000], [Reply(cut=1000)], [9000, *range(0, 10_000, 1000)], id="another file's"),
        pytest.param(b"", [Reply(content=OTHER, cut=900), Reply()], [0, 900, 0], id="file changed"),
    ],
)
def test_resuming(get, target, kept, script, starts):
    leave(target, kept)
    assert get(*script) == starts


def test_a_wrong_file_is_started_again_only_once(get, server, target):
    with pytest.raises(DownloadError, match="wrong checksum"):
        get(Reply(content=OTHER, cut=7000))
    assert server.starts == [0, 7000, 0, 7000]
    assert not contents(target)


def test_a_sign_in_page_does_not_cost_what_arrived(get, target):
    leave(target, CONTENT[:900])
    with pytest.raises(DownloadError, match="wrong checksum"):
        get(Reply(content=b"<html>Sign in</html>", ranges=False))
    assert contents(target) == [CONTENT[:900]]


def test_an_endless_body_of_no_stated_size_stops(get, target, monkeypatch):
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(DownloadError, match="far larger"):
        get(Reply(chunked=True))
    assert not contents(target)


def test_a_full_disk_is_not_retried(get, waits, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        get(Reply())
    assert not waits


def test_abandoned_pieces_do_not_pile_up(get, target):
    os.utime(leave(target, CONTENT[:900]), (0, 0))
    leave(target, CONTENT[:300], tag="1")  # This one may have a writer.
    with pytest.raises(DownloadError, match="404"):
        get(Reply(cut=100), Reply(404))
    assert contents(target) == [CONTENT[:300], CONTENT[:1000]]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_the_next_run_resumes_after_a_signal(get, server, target, number):
    server.script = [Reply(cut=1234, stall=True)]
    program = (
        "import pathlib, signal, sys; from pacsmooth.data.official.download import download;"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL);"  # Under nohup it would be ignored.
        "download([sys.argv[1]], pathlib.Path(sys.argv[2]), bool)"
    )
    with subprocess.Popen([sys.executable, "-c", program, server.url, target]) as process:
        try:
            await_bytes(target, 1234)
        finally:
            process.send_signal(number)
    assert process.returncode == -number
    assert get(Reply()) == [1234]


@pytest.mark.parametrize("late_content", [CONTENT, CONTENT[:4000] + OTHER[:6000]], ids=["same", "other"])
def test_a_stuck_download_neither_blocks_nor_spoils_another(get, server, target, late_content):
    server.script = [Reply(content=late_content, cut=4000, stall=True)]
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(download.download, [server.url], target, is_intact)
        try:
            await_bytes(target, 4000)
            assert get(Reply()) == [4000]
            assert not stuck.done()
        finally:
            server.released.set()
        stuck.result()
    assert contents(target) == [CONTENT]
    assert server.starts == [4000]


def test_progress_is_in_megabytes_and_spans_attempts(get, target, monkeypatch, caplog):
    monkeypatch.setattr(download, "MB", 1000)
    monkeypatch.setattr(console, "FIRST_LINE_SECONDS", 0)
    leave(target, CONTENT[:4000])
    with caplog.at_level(logging.INFO):
        get(Reply(cut=1000))
    (line,) = (message for message in caplog.messages if "ETA" in message)
    assert line.startswith("MB of file: 5 of 10 (50%), ETA ")


@pytest.mark.parametrize(("slow_seconds", "warnings"), [(0, 1), (300, 0)])
def test_a_slow_mirror_is_named_once_with_the_way_around_it(
    get, target, monkeypatch, caplog, slow_seconds, warnings
):
    monkeypatch.setattr(download, "_SECONDS_TO_JUDGE_SPEED", 0)
    monkeypatch.setattr(download, "_SLOW_SECONDS", slow_seconds)
    get(Reply(cut=1000))
    assert sum("is slow" in line and str(target.parent) in line for line in caplog.messages) == warnings
