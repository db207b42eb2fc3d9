"""Only processes that know the secret take part, and no other connection can hold up a job."""

import contextlib
import json
import pickle
import socket
import struct
import threading

import numpy as np
import pytest

from hornbeam import collective
from hornbeam.distributed import links, socket_channel
from tests.collective.jobs import errors, outcomes, results, running_tracker


def total(rank):
    return collective.allreduce(np.ones(1), collective.Op.SUM)[0]


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_stray_callers_of_every_listener_are_ignored(tmp_path, monkeypatch):
    hello = json.dumps({"kind": "hello", "task": "0"}).encode()
    noise = [b"", b"x", b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 4096, struct.pack("<I", len(hello)) + hello]
    noise += [prefix + pickle.dumps(MakesFile(tmp_path / "read")) for prefix in (b"", bytes(64))]
    listen, addresses, strays = links.listen, [], contextlib.ExitStack()

    def listen_and_be_called(host, port):
        listener = listen(host, port)
        addresses.append(listener.getsockname())
        for content in noise + [b""] * 20:
            strays.enter_context(socket.create_connection(listener.getsockname())).sendall(content)
        return listener

    monkeypatch.setattr(links, "listen", listen_and_be_called)
    monkeypatch.setattr(links, "_MOST_STRANGERS", 10)
    monkeypatch.setattr(links, "PROOF_SECONDS", 1000)  # so waiting for a silent caller would fail the job
    with strays:
        assert results(3, total, dmlc_timeout=60) == [3, 3, 3]
    assert [host for host, _ in addresses] == ["127.0.0.1"] * 4
    assert not (tmp_path / "read").exists()


def test_a_wrong_secret_is_refused_and_no_secret_is_shown():
    with running_tracker(2) as tracker:
        args = tracker.worker_args()
        (refused,) = outcomes(tracker, total, [0], dmlc_secret="0" * 64, dmlc_retry=0)
        assert "does not share this worker's secret" in str(refused)
        assert outcomes(tracker, total) == [2, 2]
        shown = repr((refused, tracker, collective.CommunicatorContext(**args)))
    assert args["dmlc_secret"] not in shown
    assert "0" * 64 not in shown
    with running_tracker(2) as other:
        assert other.worker_args()["dmlc_secret"] != args["dmlc_secret"]


def test_a_listener_that_only_echoes_is_refused_and_never_sees_the_secret():
    heard = []

    def echo():
        with listener.accept()[0] as connection:
            while content := connection.recv(1024):
                heard.append(content)
                connection.sendall(content)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=echo)).start()
        args = {"dmlc_tracker_uri": "127.0.0.1", "dmlc_tracker_port": listener.getsockname()[1]}
        with pytest.raises(collective.WorkerFailed, match="does not share"):
            collective.init(**args, dmlc_secret="open sesame", dmlc_retry=0)
        thread.join()
    assert len(b"".join(heard)) == 64  # a challenge and a response
    assert b"sesame" not in b"".join(heard)


def test_a_message_over_the_limit_is_not_sent(monkeypatch):
    monkeypatch.setattr(socket_channel, "MOST_BYTES", 1000)
    for text in errors(2, lambda rank: collective.broadcast(bytes(2000), 0)):
        assert "may have 1000 bytes" in text


def test_a_length_over_the_limit_is_not_believed(monkeypatch):
    class Header(struct.Struct):
        def pack(self, length, *rest):
            return super().pack(2**60, *rest)

    monkeypatch.setattr(socket_channel, "_HEADER", Header(socket_channel._HEADER.format))
    for text in errors(2, total):
        assert f"refused a message of {2**60} bytes" in text
