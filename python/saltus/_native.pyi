from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, final, type_check_only

from ._types import Array

VERSION: str

def has_cuda() -> bool: ...

@type_check_only
class Port(TypedDict):
    name: str
    dtype: str
    shape: list[int | str | None]
    sequence: bool
    optional: bool
    has_default: bool

@final
class CancelToken:
    cancelled: bool

@final
class Value:
    @property
    def shape(self) -> list[int] | None: ...
    @property
    def dtype(self) -> str | None: ...
    @property
    def gpu(self) -> int | None: ...
    @property
    def address(self) -> int: ...
    @property
    def is_result(self) -> bool: ...
    @staticmethod
    def copy_of(source: Array | Value, gpu: int | None) -> Value: ...
    @staticmethod
    def from_dlpack(source: object) -> Value: ...
    @staticmethod
    def at_address(address: int, dtype: str, shape: Sequence[int], gpu: int) -> Value: ...
    def copy(self) -> Any: ...
    def to_dlpack(self) -> Any: ...
    def dlpack_device(self) -> tuple[int, int]: ...
    def overwrite(self, source: Array | Value) -> None: ...

@final
class Session:
    def __new__(
        cls, model: str | bytes, *, threads: int, fast: bool, rewrites: bool, memory_limit: int | None, gpu: int | None
    ) -> Session: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    @property
    def weight_files(self) -> list[Path]: ...
    @property
    def metadata(self) -> dict[str, Any]: ...
    def profile(self, feed: Mapping[str, Any]) -> list[dict[str, Any]]: ...
    def run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        cancel: CancelToken | None = None,
        timeout: float | None = None,
        hold: bool = False,
        on_gpu: bool = False,
        /,
    ) -> list[Any]: ...
