"""The inner modules of ONNX Runtime that clients reach into, mostly for its exceptions. Here they are one module."""

from . import onnxruntime_pybind11_state

_pybind_state = onnxruntime_inference_collection = onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
