"""Unchanged clients give the same answers on Saltus as on ONNX Runtime."""

import numpy as np
from numpy.testing import assert_allclose
from workloads import LINES


def test_ultralytics(answers, detector):
    expected, got = answers("ultralytics")
    assert len(expected) == 20
    assert_allclose(got[:, :4], expected[:, :4], atol=0.05)
    assert_allclose(got[:, 4:], expected[:, 4:], atol=1e-4)


def test_rapidocr(answers):
    expected, got = answers("rapidocr")
    assert got[0] == expected[0] == LINES
    assert_allclose(got[1], expected[1], atol=0)
    assert_allclose(got[2], expected[2], atol=1e-4)


def test_magika(answers):
    expected, got = answers("magika")
    assert got[0] == expected[0]
    assert got[0][:2] == ["python", "json"]
    assert_allclose(got[1], expected[1], atol=1e-4)


def test_piper(answers):
    expected, got = answers("piper")
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected)


def test_silero_vad(answers):
    answers("piper")  # speaks the test's audio
    expected, got = answers("silero_vad")
    assert got == expected
    assert len(got) >= 2


def test_fastembed(answers):
    expected, got = answers("fastembed")
    assert got.shape == (32, 384)
    assert_allclose(got, expected, atol=1e-5)
