"""Exceptions, under ONNX Runtime's names where it has one."""


class Error(Exception):
    """The base of every exception that Saltus raises."""


class Fail(Error, RuntimeError):
    """A model did not load or run."""


class InvalidArgument(Error, ValueError):
    """An input, an output name or an option is wrong."""


class NoSuchFile(Error, FileNotFoundError):
    """The model's file, or a file of its weights, is missing."""


class InvalidGraph(Fail):
    """A node of the model is not valid."""


class InvalidProtobuf(Fail):
    """The file is not a valid ONNX model."""


class NotImplemented(Fail, NotImplementedError):  # noqa: A001
    """The model uses an operator or a feature that Saltus lacks."""


class OutOfMemory(Fail, MemoryError):
    """An allocation is over the memory limit, or the system refused it."""


class EPFail(Fail):
    """A device is missing, or failed."""


class Cancelled(Fail):
    """`RunOptions.terminate` was set."""


class DeadlineExceeded(Fail, TimeoutError):
    """The run took longer than `RunOptions.timeout`."""


RuntimeException = Fail
EngineError = Fail
