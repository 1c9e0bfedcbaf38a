import os
from pathlib import Path

import pytest
import saltus

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ISAS = ("portable", "avx2", "avx2-vnni", "avx512", "avx512-vnni", "neon", "neon-dot")


@pytest.fixture(scope="session")
def instruction_sets():
    """The values of SALTUS_ISA that this processor can run."""

    def is_supported(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SALTUS_ISA", name)
            try:
                saltus.InferenceSession(Path(__file__).parent / "cases/traps/pad_zero_then_maxpool/model.onnx")
            except Exception as error:
                assert "SALTUS_ISA" in str(error)
                return False
            return True

    return list(filter(is_supported, ISAS))
