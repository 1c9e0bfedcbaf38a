"""What a long-lived process needs."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import onnx
import pytest
import saltus
from numpy.testing import assert_array_equal
from saltus import errors

Python = Callable[..., str]
ENDLESS = {"steps": 2**62}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


def test_eight_callers_get_the_bits_that_one_does() -> None:
    session = saltus.InferenceSession(models.layer(256).SerializeToString())
    feeds = [{"x": models.rows(1 + 7 * number % 90, 256)} for number in range(200)]
    alone = [session.run(None, feed) for feed in feeds]
    with ThreadPoolExecutor(8) as callers:
        for got, expected in zip(callers.map(lambda feed: session.run(None, feed), feeds), alone, strict=True):
            assert_array_equal(got, expected)


def test_another_thread_can_end_an_endless_loop() -> None:
    session, options = saltus.InferenceSession(models.counter()), saltus.RunOptions(timeout=60)
    # The timer could not fire if the run held the interpreter.
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors.Cancelled):
        session.run(None, ENDLESS, options)
    with pytest.raises(errors.Cancelled):
        session.run(None, {"steps": 1}, options)
    options.terminate = False
    assert session.run(None, {"steps": 3}, options) == [3]


def test_a_timeout_ends_an_endless_loop() -> None:
    session, started = saltus.InferenceSession(models.counter()), time.monotonic()
    with pytest.raises(TimeoutError):
        session.run(None, ENDLESS, saltus.RunOptions(timeout=0.05))
    assert 0.05 <= time.monotonic() - started < 10
    assert session.run(None, {"steps": 3}) == [3]


@on_posix
def test_ctrl_c_interrupts_a_run(python: Python) -> None:
    script = """
        import os, signal, threading
        import models, saltus

        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = saltus.InferenceSession(models.counter())
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            session.run(None, {"steps": 2**62})
        except KeyboardInterrupt:
            print(session.run(None, {"steps": 3})[0])
    """
    assert python(script) == "3.0"


@on_posix
def test_a_session_works_after_a_fork_in_mid_run(python: Python) -> None:
    script = """
        import os, signal, threading
        import models, numpy, saltus

        options = saltus.SessionOptions(intra_op_num_threads=2)
        session = saltus.InferenceSession(models.layer(256).SerializeToString(), options)
        feed = {"x": models.rows(300, 256)}
        expected = session.run(None, feed)
        done = threading.Event()

        def keep_busy():
            while not done.is_set():
                session.run(None, feed)

        threading.Thread(target=keep_busy).start()
        statuses = set()
        for _ in range(20):
            if not (child := os.fork()):
                signal.alarm(30)
                os._exit(0 if numpy.array_equal(session.run(None, feed), expected) else 1)
            statuses.add(os.waitpid(child, 0)[1])
        done.set()
        print(statuses)
    """
    assert python(script) == "{0}"


@on_linux
def test_memory_stays_flat_over_thousands_of_shapes(python: Python) -> None:
    script = """
        import random
        import models, saltus

        def resident_kilobytes():
            return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmRSS"))

        session, x = saltus.InferenceSession(models.layer(16).SerializeToString()), models.rows(6000, 16)
        sizes = random.Random(0).sample(range(1, 6000), 5000)
        for size in [6000, *sizes[:500]]:
            session.run(None, {"x": x[:size]})
        before = resident_kilobytes()
        for size in sizes[500:]:
            session.run(None, {"x": x[:size]})
        print(resident_kilobytes() - before)
    """
    assert int(python(script)) < 2000


@on_linux
def test_sessions_share_threads_that_rest_when_idle(python: Python) -> None:
    script = """
        import os, time
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import models, saltus

        options, feed = saltus.SessionOptions(intra_op_num_threads=2), {"x": models.rows(500, 256)}
        before = len(os.listdir("/proc/self/task"))
        sessions = [saltus.InferenceSession(models.layer(256).SerializeToString(), options) for _ in range(5)]
        busy = []
        for session in sessions:
            session.run(None, feed)
            started = time.process_time()
            time.sleep(0.1)
            busy.append((time.process_time() - started) / 0.1)
        print(len(os.listdir("/proc/self/task")) - before, sorted(busy)[2])
    """
    new_threads, idle_share = python(script).split()
    assert int(new_threads) == 1
    assert float(idle_share) < 0.02


@pytest.mark.parametrize("external", [False, True])
def test_a_session_outlives_its_files(tmp_path: Path, external: bool) -> None:
    path, feed = tmp_path / "model.onnx", {"x": models.rows(3, 512)}
    expected = saltus.InferenceSession(models.layer(512).SerializeToString()).run(None, feed)
    onnx.save(models.layer(512), path, save_as_external_data=external)
    session = saltus.InferenceSession(path)
    for damage in (
        lambda file: file.write_bytes(bytes(file.stat().st_size)),
        lambda file: file.write_bytes(b""),
        Path.unlink,
    ):
        for file in tmp_path.iterdir():
            damage(file)
        assert_array_equal(session.run(None, feed), expected)
