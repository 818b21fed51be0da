"""Tables that pass from task to task. On Ray they stay in its object store, which spills to the nodes' disks."""

from typing import Any, NamedTuple

import pyarrow as pa

from schemas.errors import SetupError

BlockRef = Any
"""The block's bytes, or Ray's reference to them."""

COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Block(NamedTuple):
    ref: BlockRef
    rows: int
    nbytes: int
    """Once it is read."""

    def read(self) -> pa.Table:
        encoded = self.ref if isinstance(self.ref, bytes) else _fetch(self.ref)
        return pa.ipc.open_stream(encoded, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def encode_block(rows: pa.Table) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema, options=COMPRESSED) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue().to_pybytes())


def _fetch(ref: BlockRef) -> bytes:
    import ray

    try:
        return bytes(ray.get(ref))
    except ray.exceptions.ObjectLostError:
        raise SetupError("a node that held checked rows was lost; run the command again to go on") from None
