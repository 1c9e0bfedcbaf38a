import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import models
import pytest
import saltus


@pytest.fixture
def session() -> saltus.InferenceSession:
    return saltus.InferenceSession(models.layer().SerializeToString())


@pytest.fixture
def layer_file(tmp_path: Path) -> Path:
    path = tmp_path / "modèle 1.onnx"
    path.write_bytes(models.layer().SerializeToString())
    return path


@pytest.fixture
def python(tmp_path: Path) -> Callable[..., str]:
    """Runs a script in a fresh interpreter that can import `models`, and returns what it prints."""

    def run(source: str, *arguments: str, through: tuple[str, ...] = ()) -> str:
        (tmp_path / "models.py").write_bytes(Path(models.__file__).read_bytes())
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, *through, script, *arguments], capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
