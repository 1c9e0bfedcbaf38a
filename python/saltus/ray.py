"""Batch inference on Ray Data, with one session in each worker. Needs `pip install saltus[ray]`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray.data

from ._options import SessionOptions
from ._providers import Providers
from ._session import InferenceSession
from ._types import Array
from .errors import InvalidArgument


class Predictor:
    """A callable for `Dataset.map_batches` that runs a model on the columns named as its inputs."""

    def __init__(
        self,
        model: str | bytes,
        options: SessionOptions | None = None,
        providers: Providers | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        self._session = InferenceSession(model, options, providers)
        self._inputs = [port.name for port in self._session.get_inputs()]
        self._outputs = list(outputs or [port.name for port in self._session.get_outputs()])

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """The batch, with the model's outputs in place of its inputs."""
        if missing := [name for name in self._inputs if name not in batch]:
            raise InvalidArgument(f"the model needs the columns {missing}; the data set has {list(batch)}")
        results = self._session.run(self._outputs, {name: _stacked(batch[name]) for name in self._inputs})
        others = {name: column for name, column in batch.items() if name not in self._inputs}
        return others | dict(zip(self._outputs, results, strict=True))


def _stacked(column: Array) -> Array:
    """Ray gives a column of lists as an array of arrays."""
    return np.stack(list(column)) if column.dtype == object and isinstance(column[0], np.ndarray) else column


def predict(
    dataset: ray.data.Dataset,
    model: str | bytes | os.PathLike[str],
    *,
    outputs: Sequence[str] | None = None,
    batch_size: int = 32,
    workers: int | None = None,
    threads: int = 1,
    options: SessionOptions | None = None,
    providers: Providers | None = None,
    **ray_options: Any,
) -> ray.data.Dataset:
    """Adds a model's outputs to a data set as columns, in place of the columns that are named as its inputs.

    Every worker must be able to read `model` if it is a path; bytes are sent to them. A worker reserves `threads` CPUs
    and uses as many. Without `workers`, Ray scales their number. `ray_options` go to `map_batches`.
    """
    source = model if isinstance(model, bytes) else os.path.abspath(model)
    options = dataclasses.replace(options or SessionOptions(), intra_op_num_threads=threads)
    result: ray.data.Dataset = dataset.map_batches(
        Predictor,
        fn_constructor_args=(source, options, providers, outputs),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        **{"num_cpus": threads} | ray_options,
    )
    return result
