"""Host memory for a worker, where the lack of it refuses a batch and does not end the process."""

from abreast import mapping
from abreast.worker.backend import refusing

make_huge, unmap = mapping.make_huge, mapping.unmap
map_file = refusing("memory", MemoryError)(mapping.map_file)
reserve = refusing("memory", MemoryError)(mapping.reserve)
