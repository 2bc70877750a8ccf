"""A copy of an FCS file with more channels. Its events and its keywords keep their bytes, but for sizes and offsets."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from somatlas.fields.cytometry.fcs import HEADER_BYTES, FcsFile
from somatlas.io.words import distinct_names

CHANNELS = ("som_unit", "som_cluster", "som_x", "som_y")
_POSITION_GAIN = 50  # a file of integers holds a position in steps of 1/50
_HEADER_LIMIT = 99_999_999
_NO_CHECKSUM = b"00000000"


def write_fcs(source: FcsFile, pieces: Iterable[np.ndarray], tops: Sequence[float], target: Path) -> None:
    """Write the `source` with the `CHANNELS` added, whose `pieces` have shape (n_events, 4) and lie below `tops`."""
    is_integer = source.data_type == "I"
    gains = np.array([1, 1, _POSITION_GAIN, _POSITION_GAIN] if is_integer else [1] * 4)
    ranges = np.ceil(np.multiply(tops, gains)).astype(int)
    width = max(min(max(source.widths), 4), 2 if ranges.max() <= 2**16 else 4) if is_integer else source.widths[0]
    names = distinct_names([*source.detectors, *CHANNELS])[-len(CHANNELS) :]
    keywords = {"$PAR": str(len(source.widths) + len(CHANNELS)), "$NEXTDATA": "0"}
    for n, (name, top, gain) in enumerate(zip(names, ranges, gains, strict=True), len(source.widths) + 1):
        own = {"N": name, "S": name, "B": 8 * width, "E": "0,0", "R": top, "G": gain}
        keywords |= {f"$P{n}{letter}": str(value) for letter, value in own.items()}
    supplement, analysis = _read_segment(source, "stext"), _read_segment(source, "analysis")
    n_bytes = source.n_cells * (sum(source.widths) + len(CHANNELS) * width)

    with target.open("wb") as file:
        file.write(_make_head(source, keywords, {"STEXT": len(supplement), "DATA": n_bytes, "ANALYSIS": len(analysis)}))
        file.write(supplement)
        start = 0
        for values in pieces:
            if is_integer:
                whole = np.clip(np.rint(values * gains), 0, ranges - 1).astype("<u4", order="C")
                added = whole.view(np.uint8).reshape(*values.shape, 4)[..., :width]
                added = added if source.byte_order == "<" else added[..., ::-1]
            else:
                added = values.astype(f"{source.byte_order}f{width}", order="C").view(np.uint8)
            stop = start + len(values)
            file.write(np.hstack([source.read_bytes(start, stop), added.reshape(len(values), -1)]).data)
            start = stop
        file.write(analysis + _NO_CHECKSUM)


def _read_segment(source: FcsFile, name: str) -> bytes:
    """Return the supplemental keywords or the analysis, or nothing if the file has none."""
    first, last = (
        int(source.keywords.get(f"{end}{name}", "").strip() or source.header.get(f"{name}_{edge}", 0))
        for end, edge in (("begin", "start"), ("end", "stop"))
    )
    with source.path.open("rb") as file:
        file.seek(source.start + max(first, 0))
        return file.read(min(last + 1, source.path.stat().st_size) - first) if 0 < first < last else b""


def _make_head(source: FcsFile, keywords: dict[str, str], sizes: dict[str, int]) -> bytes:
    """Return the header and the keywords of a file whose further segments have these `sizes`, in their order."""

    def make_text(start: int) -> tuple[bytes, dict[str, tuple[int, int]]]:
        places: dict[str, tuple[int, int]] = {}
        offsets: dict[str, str] = {}
        for name, size in sizes.items():
            places[name] = (start, start + size - 1) if size else (0, 0)
            offsets |= {f"$BEGIN{name}": f"{places[name][0]:015}", f"$END{name}": f"{places[name][1]:015}"}
            start += size
        return _set_keywords(source.text, keywords | offsets), places

    end_of_text = HEADER_BYTES + len(make_text(0)[0])
    text, places = make_text(end_of_text)
    segments = (HEADER_BYTES, end_of_text - 1), places["DATA"], places["ANALYSIS"]
    # The standard gives offsets of 0 to a segment that ends beyond the header's eight digits.
    offsets = "".join(f"{first:8}{last:8}" if last <= _HEADER_LIMIT else f"{0:8}{0:8}" for first, last in segments)
    version = "3.0" if source.version == "2.0" and places["DATA"][1] > _HEADER_LIMIT else source.version
    return f"FCS{version}    {offsets}".encode() + text


def _set_keywords(text: bytes, keywords: dict[str, str]) -> bytes:
    """Replace the values of these keywords in a TEXT segment. New ones go first, as many a segment ends untidily."""
    mark, escaped = text[:1], re.escape(text[:1])
    for key, value in reversed(keywords.items()):
        pair = mark + key.encode() + mark + value.encode().replace(mark, 2 * mark)
        found = re.search(escaped + re.escape(key.encode()) + escaped + b"[^" + escaped + b"]*", text, re.IGNORECASE)
        text = text[: found.start()] + pair + text[found.end() :] if found else pair + text
    return text
