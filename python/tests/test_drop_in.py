"""Standing in for the `onnxruntime` package."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

Python = Callable[..., str]


def test_the_import_gives_saltus(python: Python) -> None:
    script = """
        import importlib.metadata, importlib.util, sys, types
        import saltus

        sys.modules["onnxruntime"] = types.ModuleType("an earlier import")
        saltus.replace_onnxruntime()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

        saltus.replace_onnxruntime()
        assert sys.modules["onnxruntime"] is onnxruntime
        assert onnxruntime.InferenceSession is InferenceSession is saltus.InferenceSession
        assert InvalidArgument is saltus.errors.InvalidArgument
        assert importlib.util.find_spec("onnxruntime")
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(3)
        print(importlib.metadata.version("onnxruntime") == onnxruntime.__version__)
    """
    assert python(script) == "True"


def test_an_unchanged_script_and_its_workers_run_on_saltus(python: Python) -> None:
    script = """
        import multiprocessing, sys
        import models, onnxruntime

        def engine():
            return type(onnxruntime.InferenceSession(models.identity())).__module__.partition(".")[0]

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(engine(), pool.apply(engine), sys.argv[1:])
    """
    assert python(script, "--help", "-m", "a b", through=("-m", "saltus")) == "saltus saltus ['--help', '-m', 'a b']"


def test_exit_statuses(tmp_path: Path) -> None:
    (tmp_path / "leave.py").write_text("raise SystemExit(7)")
    for arguments, status in [(["leave.py"], 7), (["-m", "leave"], 7), (["absent.py"], 2), ([], 2)]:
        done = subprocess.run([sys.executable, "-m", "saltus", *arguments], cwd=tmp_path, capture_output=True)
        assert done.returncode == status, done.stderr
