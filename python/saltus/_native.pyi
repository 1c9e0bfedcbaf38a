from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, final, type_check_only

VERSION: str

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
    def copy(self) -> Any: ...

@final
class Session:
    def __new__(
        cls, model: str | bytes, *, threads: int, fast: bool, rewrites: bool, memory_limit: int | None
    ) -> Session: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    @property
    def metadata(self) -> dict[str, Any]: ...
    def run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        cancel: CancelToken | None = None,
        timeout: float | None = None,
        hold: bool = False,
        /,
    ) -> list[Any]: ...
