"""A fast ONNX inference engine, with ONNX Runtime's interface.

    import saltus as ort

    session = ort.InferenceSession("model.onnx")
    outputs = session.run(None, {"image": pixels})
"""

from . import _native, errors
from ._binding import IOBinding
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._values import OrtValue
from .errors import Error

__version__ = _native.VERSION

__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "errors",
    "get_all_providers",
    "get_available_providers",
    "get_device",
]
