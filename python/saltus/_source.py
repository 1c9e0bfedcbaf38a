"""Where a session's model came from, in a form that can be sent to another process."""

import hashlib
import os
from dataclasses import dataclass

from .errors import Fail


@dataclass(frozen=True)
class ModelFile:
    """A model's file as it was when it was loaded. Its hash is taken only if the session is pickled."""

    path: str
    stamp: tuple[int, ...] | None
    weights: tuple["ModelFile", ...] = ()
    """Its files of external data."""

    @classmethod
    def at(cls, path: str) -> "ModelFile":
        path = os.path.abspath(path)
        try:
            status = os.stat(path)
        except OSError:
            return cls(path, None)
        return cls(path, (status.st_ino, status.st_size, status.st_mtime_ns))

    def digest(self) -> str:
        """The hash of what was loaded, external data included."""
        content = hashlib.sha256()
        with open(self.path, "rb") as file:
            while block := file.read(1 << 20):
                content.update(block)
        if ModelFile.at(self.path).stamp != self.stamp:
            raise Fail(f"{self.path} has changed since the session was made from it")
        for weights in self.weights:
            content.update(weights.digest().encode())
        return content.hexdigest()
