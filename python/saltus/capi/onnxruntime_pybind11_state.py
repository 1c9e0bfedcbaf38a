"""Saltus's classes and exceptions, where ONNX Runtime keeps its own."""

from .._binding import *  # noqa: F403
from .._options import *  # noqa: F403
from .._providers import *  # noqa: F403
from .._session import *  # noqa: F403
from .._switches import *  # noqa: F403
from ..errors import *  # noqa: F403
