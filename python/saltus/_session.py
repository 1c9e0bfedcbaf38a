"""`InferenceSession`: a loaded model."""

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from . import _native
from ._binding import IOBinding
from ._options import RunOptions, SessionOptions
from ._providers import ProviderOptions, Providers, choose, gpu_of
from ._source import ModelFile
from ._types import onnx_type
from ._values import OrtValue
from .errors import Fail


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A size is a number, the model's name for it, or `None`."""

    name: str
    type: str
    shape: list[Any]

    @classmethod
    def _of(cls, port: "_native.Port") -> "NodeArg":
        return cls(port["name"], onnx_type(port["dtype"], port["sequence"], port["optional"]), port["shape"])


@dataclass
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Step:
    """One step of a profiled run."""

    name: str
    operator: str
    kernel: str
    action: Literal["compute", "late", "view", "folded"]
    """"late" is computed too, but sized only when it is reached; the last two run no kernel."""
    device: str
    seconds: float
    flops: int


class InferenceSession:
    """A compiled model. It no longer depends on its file, and any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **ignored: Any,
    ) -> None:
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        self._source: ModelFile | bytes
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fsdecode(path_or_bytes)
            self._source = ModelFile.at(self._model_path)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._source = self._model_bytes = bytes(path_or_bytes)
        else:
            raise TypeError(f"expected a model's path or its bytes, got {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"expected a saltus.SessionOptions, got {type(sess_options)}")
        self._sess_options = copy.deepcopy(sess_options) if sess_options else SessionOptions()
        self._load(providers, provider_options)

    def _load(self, providers: Providers | None, provider_options: ProviderOptions | None) -> None:
        chosen = choose(providers, provider_options)
        model = self._source if isinstance(self._source, bytes) else self._source.path
        self._native = self._sess_options._load(model, gpu_of(chosen))
        self._providers = chosen
        if isinstance(self._source, ModelFile):
            weights = tuple(ModelFile.at(str(path)) for path in self._native.weight_files)
            self._source = replace(self._source, weights=weights)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Runs the model, and returns the named outputs, or all of them.

        A tensor is a NumPy array, a sequence is a list, and an empty optional is `None`. An input may also be an
        `OrtValue`, nested lists, or anything else that NumPy can read.
        """
        if run_options is None:
            return self._native.run(output_names, input_feed)
        return self._native.run(output_names, input_feed, run_options._token, run_options.timeout)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`, but the results are `OrtValue`s, which stay on the session's device for the next run."""
        return [OrtValue(value) for value in self._run_held(output_names, input_dict_ort_values, run_options, True)]

    def _run_held(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], options: RunOptions | None, on_gpu: bool
    ) -> list[_native.Value]:
        plain = {name: value._data if isinstance(value, OrtValue) else value for name, value in feed.items()}
        cancel, timeout = (options._token, options.timeout) if options else (None, None)
        return self._native.run(names, plain, cancel, timeout, True, on_gpu)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs the model on a new thread, which then calls `callback(outputs, user_data, error_message)`."""

        def run_and_report() -> None:
            try:
                outputs, message = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=run_and_report, name="saltus-run").start()

    def profile(self, input_feed: Mapping[str, Any]) -> list[Step]:
        """Runs the model once, and returns its steps with their times. ONNX Runtime has no such method."""
        return [Step(**fields) for fields in self._native.profile(input_feed)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return [NodeArg._of(port) for port in self._native.inputs if not port["has_default"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [NodeArg._of(port) for port in self._native.inputs if port["has_default"]]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg._of(port) for port in self._native.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._native.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._providers)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again, for other providers."""
        self._load(providers, provider_options)

    def disable_fallback(self) -> None:
        """Has no effect: a failed run is never tried again on another device."""

    def enable_fallback(self) -> None:
        """Has no effect: a failed run is never tried again on another device."""

    def end_profiling(self) -> str:
        """Returns no file's name: profiles come from `profile`, or from `saltus bench --profile`."""
        return ""

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_native"}
        return state | {"_digest": self._source.digest() if isinstance(self._source, ModelFile) else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        digest = vars(self).pop("_digest")
        if isinstance(self._source, ModelFile):
            self._source = ModelFile.at(self._source.path)
        self._load(list(self._providers.items()), None)
        if isinstance(self._source, ModelFile) and self._source.digest() != digest:
            raise Fail(f"{self._source.path} is not the model that the session was pickled with: its hash differs")
