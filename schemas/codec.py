"""Messages to columns and back, with no Python object per record."""

import json
from collections.abc import Sequence
from functools import cache

import polars as pl
import pyarrow as pa
import pyruhvro

from jobmeter.schemas.frames import Kind, Poll

FRAME_BYTES = 1 << 19  # what a poll is split to, before compression
MAX_MESSAGE_BYTES = 1 << 24

# The decoder ignores bytes left over after a message. So every message gets one more field, a string,
# and only a message of exactly the right length decodes to that string.
_END = "\x7fend\x7f"
_END_BYTES = bytes([2 * len(_END)]) + _END.encode()


def encode(kind: Kind, messages: pl.DataFrame | pa.Table) -> list[bytes]:
    """Encode each row, whose columns are the schema's top-level fields, as one message."""
    table = pa.table(messages).select(kind.arrow.names).cast(kind.arrow).combine_chunks()
    return [
        kind.header + body
        for batch in table.to_batches()
        for bodies in pyruhvro.serialize_record_batch(batch, kind.canonical, 1)
        for body in bodies.to_pylist()
    ]


def encode_poll(poll: Poll) -> list[bytes]:
    """Encode a poll as frames. Only the last carries the mark, which vouches for those before it."""
    records = poll.records.rechunk().to_struct().to_arrow()
    count = records.nbytes // FRAME_BYTES + 1
    cuts = [len(records) * index // count for index in range(count + 1)]
    frames = {
        "cluster": [poll.cluster] * count,
        "source": [poll.source] * count,
        "complete_through": [None] * (count - 1) + [poll.complete_through],
        "poll_interval_ms": [poll.poll_interval_ms] * count,
        "backfill": [poll.backfill] * count,
        "records": pa.ListArray.from_arrays(cuts, records),
    }
    return encode(poll.kind, pa.table(frames))


def decode(kind: Kind, values: Sequence[bytes]) -> tuple[pl.DataFrame, dict[int, str]]:
    """Decode messages to one row each, with their place in `values` as `index`.

    Also returns why each of the others, by its place, could not be decoded.
    """
    header, skip = kind.header, len(kind.header)
    faults: dict[int, str] = {}
    # An empty body never decodes, so a message with the wrong header takes the path of any other fault.
    bodies = [value[skip:] + _END_BYTES if value.startswith(header) else b"" for value in values]

    def halves(first: int, last: int) -> list[pl.DataFrame]:
        try:
            return [_decode_bodies(kind, bodies[first:last]).with_row_index("index", first)]
        except ValueError as error:
            if last - first == 1:
                faults[first] = _fault(kind, values[first], error)
                return []
        middle = (first + last) // 2
        return halves(first, middle) + halves(middle, last)

    decoded = halves(0, len(bodies)) if bodies else []
    return pl.concat(decoded or [pl.DataFrame(kind.arrow.empty_table()).with_row_index("index")]), faults


def _decode_bodies(kind: Kind, bodies: list[bytes]) -> pl.DataFrame:
    batch = pyruhvro.deserialize_array(bodies, _with_end(kind))
    batch.validate(full=True)  # the decoder does not check that text is UTF-8
    messages = pl.DataFrame(batch)
    if (messages["_end"] != _END).any():
        raise ValueError("its length does not match its content")
    return messages.drop("_end")


@cache
def _with_end(kind: Kind) -> str:
    schema = json.loads(kind.canonical)
    schema["fields"].append({"name": "_end", "type": "string"})
    return json.dumps(schema)


def _fault(kind: Kind, value: bytes, error: ValueError) -> str:
    if not value.startswith(kind.header[:2]):
        return "not in Avro's single-object encoding"
    if not value.startswith(kind.header):
        return f"unknown schema {value[2:10].hex()}; {kind.name} takes {kind.header[2:].hex()}"
    return f"damaged or cut short: {error}"
