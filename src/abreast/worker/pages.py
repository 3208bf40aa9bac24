"""Host memory for a worker, where the lack of it refuses a batch and does not end the process."""

from collections.abc import Iterator
from contextlib import contextmanager

from abreast import mapping
from abreast.worker.backend import Refusal

unmap = mapping.unmap


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise Refusal("memory", str(error)) from None


map_file = _refusing()(mapping.map_file)
reserve = _refusing()(mapping.reserve)
