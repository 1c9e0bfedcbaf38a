"""Standing in for the `onnxruntime` package."""

import importlib
import sys
from pathlib import Path

_STAND_IN = str(Path(__file__).with_name("_stand_in"))


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give Saltus's classes, whether or not the real package is installed.

    Call it before importing any client: one that has already imported the real package keeps it. The stand-in is a
    folder on `sys.path`, so checks for an installed distribution pass, and `multiprocessing` workers inherit it.
    """
    sys.path[:] = [_STAND_IN, *(entry for entry in sys.path if entry != _STAND_IN)]
    loaded = getattr(sys.modules.get("onnxruntime"), "__file__", None) or ""
    if not loaded.startswith(_STAND_IN):
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
            del sys.modules[name]
    importlib.import_module("onnxruntime")
