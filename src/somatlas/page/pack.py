"""Plain data and arrays to one gzipped block of text, which assets/unpack.js reads.

The block is the length of a JSON header as four bytes, the header, and the arrays. In the header, an array is
``{"$": type, "at": offset, "bytes": length}``.
"""

import base64
import dataclasses
import json
import zlib
from typing import Any

import numpy as np
import polars as pl

_TYPES = {"u1": "Uint8", "u2": "Uint16", "i4": "Int32", "f4": "Float32", "f8": "Float64"}


def pack(data: object, repeats: bool = True) -> str:
    """Pack JSON data that may hold dataclasses, NumPy arrays, which are flattened, and Polars series of text.

    A field with the metadata ``stays_out`` is left out.
    Data without `repeats`, such as gaps between random numbers, packs smaller and faster if none are looked for.
    """
    body = bytearray()

    def encode_array(value: Any) -> dict[str, Any]:
        if dataclasses.is_dataclass(value):
            unpacked = {field.name for field in dataclasses.fields(value) if field.metadata.get("stays_out")}
            return {name: part for name, part in vars(value).items() if name not in unpacked}
        if isinstance(value, pl.Series):
            kind, content = "text", json.dumps(value.to_list(), separators=(",", ":"), ensure_ascii=False).encode()
        else:
            code = _choose_type(value)
            kind, content = _TYPES[code], value.astype(f"<{code}").tobytes()
        body.extend(content)
        return {"$": kind, "at": len(body) - len(content), "bytes": len(content)}

    header = json.dumps(data, default=encode_array, separators=(",", ":"), allow_nan=False).encode()
    # Higher levels take several times as long for a page that is a tenth smaller.
    gzip = zlib.compressobj(2, wbits=31, strategy=zlib.Z_DEFAULT_STRATEGY if repeats else zlib.Z_HUFFMAN_ONLY)
    block = gzip.compress(len(header).to_bytes(4, "little") + header + body) + gzip.flush()
    return base64.b64encode(block).decode()


def _choose_type(array: np.ndarray) -> str:
    """Return the smallest type that keeps every value."""
    if array.dtype == np.uint8:
        return "u1"
    if not ((array == np.round(array)) & (np.abs(array) < 2**31)).all():
        return "f4" if array.dtype == np.float32 else "f8"
    low, high = array.min(initial=0), array.max(initial=0)
    return "i4" if low < 0 or high >= 2**16 else "u2" if high >= 2**8 else "u1"
