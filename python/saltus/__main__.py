"""`python -m saltus`: runs an unchanged program with Saltus in place of ONNX Runtime."""

import argparse
import os
import runpy
import sys

from . import __version__, replace_onnxruntime


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m saltus",
        usage="%(prog)s SCRIPT [ARGUMENT ...]\n       %(prog)s -m MODULE [ARGUMENT ...]",
        description="Runs an unchanged Python program with Saltus in place of ONNX Runtime.",
    )
    parser.add_argument("--version", action="version", version=f"saltus {__version__}")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its own arguments")
    options = parser.parse_args()
    if not options.program:
        parser.error("name a script to run")
    target = options.program[0]
    if not options.is_module:
        if not os.path.exists(target):
            parser.error(f"there is no script {target!r}")
        # As Python does, look for imports beside the script and not in the working folder.
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(target))
    sys.argv = options.program
    replace_onnxruntime()
    if options.is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    main()
