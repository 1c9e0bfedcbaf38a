"""Saltus under ONNX Runtime's name. `saltus.replace_onnxruntime` puts this package first on the path."""

import pkgutil
import sys

from saltus import *  # noqa: F403
from saltus import capi

# Clients compare this with the releases that brought the features they need.
__version__ = "1.32.0"

# Where the real package is installed, its tools, such as `onnxruntime.quantization`, can still be imported.
__path__ = pkgutil.extend_path(__path__, __name__)  # noqa: F405

sys.modules[f"{__name__}.capi"] = capi
for _name in capi.__all__:
    sys.modules[f"{__name__}.capi.{_name}"] = getattr(capi, _name)
