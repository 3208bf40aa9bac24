"""The same `run` and `submit` on every device of a Dask cluster. It needs the extra `abreast[cluster]`.

    on the client                                         on each node
    pool      a launcher whose workers are nodes          plugin   answers the client, and keeps a local pool
    crew      runs each range on a node          ──►      ranges   runs a range on that pool
    cargo     a range's bytes, out and back
    tally     the nodes' reports, as one
    members   follows nodes as they come and go           both
    hosts     divides a host among its nodes              messages what the two say
    link      Dask's transport, as promises               blocks   `map_blocks`

A *node* is a Dask worker. A *range* is the chunk that it gets, which its own pool cuts further.
"""

from importlib.util import find_spec

if find_spec("distributed") is None:
    raise ImportError("abreast.cluster needs Dask. Install it with: pip install 'abreast[cluster]'")

from abreast.cluster.pool import ClusterPool

__all__ = ["ClusterPool"]
