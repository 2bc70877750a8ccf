"""FCS files, versions 2.0 to 3.1. FlowIO reads the keywords.

The events are read here, because FlowIO holds a whole file in memory and knows no 24-bit values.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from somatlas.errors import InputError, Parameter
from somatlas.fields.cytometry.extra import import_extra
from somatlas.io.tables.decoding import name_file_in_errors
from somatlas.io.words import counted, quoted, tidy

HEADER_BYTES = 58
_HEADER = re.compile(rb"FCS(\d\.\d) {4}((?:[ \d]{8}){4})")
_VERSIONS = (b"2.0", b"3.0", b"3.1")
_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_FLOAT_BITS = {"F": 32, "D": 64}
_MOST_TEXT_BYTES = 2**24


class FcsFile:
    """One data set of a file, counted from 1. Opening it reads only its keywords, and checks them against its size.

    Attributes
    ----------
    keywords : dict
        In lower case, and without the ``$`` of the standard ones.
    detectors, markers : list of str
        Each channel's ``$PnN``, and its ``$PnS`` or an empty string.
    tops : ndarray of shape (n_channels,)
        The end of each channel's range, as `read` scales it.
    start : int
        Where the data set starts in the file. Its offsets count from there.
    """

    annotations = None

    def __init__(self, path: Path, data_set: int = 1) -> None:
        self.path, self.name, self.start = path, path.name, 0
        self.notes: list[str] = []
        with name_file_in_errors(path), _report_faulty_keywords():
            self._size = os.stat(path).st_size
            parsed = self._parse_keywords()
            for number in range(1, data_set):
                if (step := int(self.keywords.get("nextdata", 0))) <= 0:
                    raise InputError(
                        f"It has {counted(number, 'data set')}, and so no ", Parameter("data_set", data_set), "."
                    )
                self.start += step
                parsed = self._parse_keywords()
            self._describe_channels(parsed.channels)
            self._locate_events()
        if int(self.keywords.get("nextdata", 0)):
            self.notes.append(f"It holds further data sets. Only number {data_set} was read.")

    def read_bytes(self, start: int, stop: int) -> np.ndarray:
        """Return these events as they are stored, shape (n_events, bytes_per_event)."""
        width = sum(self.widths)
        content = np.fromfile(self.path, np.uint8, (stop - start) * width, offset=self._first_byte + start * width)
        if len(content) < (stop - start) * width:
            raise InputError(f"{self.path} has changed since it was opened: it now ends before event {stop:,}.")
        return content.reshape(-1, width)

    def read(self, start: int, stop: int, dtype: type = np.float32) -> np.ndarray:
        """Return these events on a linear scale, shape (n_events, n_channels), as the standard defines it."""
        content = self.read_bytes(start, stop)
        if self.data_type == "I":
            return self._scale(self._decode_integers(content).astype(dtype))
        with np.errstate(over="ignore", invalid="ignore"):
            values: np.ndarray = content.view(f"{self.byte_order}f{self.widths[0]}").astype(dtype, copy=False)
        return self._scale(values)

    def _parse_keywords(self) -> Any:
        flowio = import_extra("flowio", "Reading FCS files")
        with self.path.open("rb") as file:
            file.seek(self.start)
            header = _HEADER.match(file.read(HEADER_BYTES))
            if header is None:
                fault = "does not start with the header of an FCS file" if self._size else "is empty"
                raise InputError(f"Its next data set {fault}." if self.start else f"It {fault}.")
            if header[1] not in _VERSIONS:
                raise InputError(f"It is FCS {header[1].decode()}, and the versions 2.0 to 3.1 are read.")
            first, last, data_start, data_end = (int(header[2][i : i + 8].strip() or 0) for i in range(0, 32, 8))
            if not HEADER_BYTES <= first < last <= first + _MOST_TEXT_BYTES:
                raise InputError(f"Its header puts the keywords at bytes {first:,} to {last:,}, where they cannot be.")
            self._require_bytes(self.start + last + 1, "its keywords")
            file.seek(self.start + first)
            self.version, self.text = header[1].decode(), file.read(last - first + 1)
            # With the header's offsets FlowIO leaves the keywords' alone, which are compared with them below.
            self._require_bytes(self.start + data_end, "its events")
            parsed = flowio.FlowData(file, only_text=True, use_header_offsets=True, nextdata_offset=self.start)
        # An empty value is not allowed, but occurs. FlowIO then joins its keyword to the next.
        self.keywords = {key.rpartition(chr(self.text[0]))[2].strip(): value for key, value in parsed.text.items()}
        self.header = parsed.header
        self._offsets = data_start, data_end
        return parsed

    def _describe_channels(self, channels: dict[int, dict[str, Any]]) -> None:
        keywords, numbers = self.keywords, range(1, int(self.keywords["par"]) + 1)
        if not numbers or len(numbers) > len(keywords):
            raise InputError(
                f"Its keyword $PAR promises {keywords['par'].strip()} channels, and it describes {len(channels):,}."
            )
        if keywords.get("mode", "L").strip().upper() != "L":
            raise InputError("It holds histograms, and not a list of events.")
        self.data_type = keywords["datatype"].strip().upper()
        if self.data_type not in ("I", *_FLOAT_BITS):
            raise InputError(f"Its $DATATYPE is {quoted(self.data_type)}. Integers (I) and floats (F, D) are read.")
        if (order := keywords["byteord"].replace(" ", "")) not in _BYTE_ORDERS:
            raise InputError(f"Its $BYTEORD is {quoted(order)}, which is neither little-endian nor big-endian.")
        self.byte_order = _BYTE_ORDERS[order]
        self.detectors = [tidy(keywords[f"p{n}n"]) for n in numbers]
        self.markers = [tidy(keywords.get(f"p{n}s", "")) for n in numbers]
        bits = [int(keywords[f"p{n}b"]) for n in numbers]
        allowed = (8, 16, 24, 32, 64) if self.data_type == "I" else (_FLOAT_BITS[self.data_type],)
        if odd := [n for n in numbers if bits[n - 1] not in allowed]:
            raise InputError(f"Its $P{odd[0]}B gives a value {bits[odd[0] - 1]} bits, which its $DATATYPE rules out.")
        self.widths = [count // 8 for count in bits]

        self._ranges = np.array([float(keywords[f"p{n}r"]) for n in numbers])
        if self.data_type == "I" and not (self._ranges >= 1).all():
            raise InputError(f"Its $P{np.argmin(self._ranges >= 1) + 1}R is no range of whole numbers.")
        amplifiers = np.array([channels.get(n, {}).get("pne", (0, 0)) for n in numbers], float)
        if self.data_type != "I":  # floats are always linear
            amplifiers[:] = 0
        self._decades, self._lowest = amplifiers.T
        gains = np.array([channels.get(n, {}).get("png") or 1 for n in numbers], float)
        is_time = [name.lower() == "time" for name in self.detectors]
        self._factors = np.where(is_time, float(keywords.get("timestep", "").strip() or 1), 1 / gains)
        self.tops = self._scale(self._ranges[None].copy())[0]

    def _locate_events(self) -> None:
        """Find the DATA segment. Its last byte may be off by one, and a large file's header has offsets of 0."""
        self.n_cells = int(self.keywords["tot"])
        if self.n_cells < 0:
            raise InputError(f"Its keyword $TOT promises {self.n_cells} events.")
        n_bytes = self.n_cells * sum(self.widths)
        declared = tuple(int(self.keywords.get(key, "").strip() or 0) for key in ("begindata", "enddata"))
        places = [place for place in (declared, self._offsets) if place[0] >= HEADER_BYTES]
        if not (places or self.n_cells == 0):
            raise InputError("It does not say where its events start.")
        fitting = {first for first, last in places if abs(last + 1 - first - n_bytes) < sum(self.widths)}
        self._first_byte = self.start + (min(fitting) if fitting else places[0][0] if places else 0)
        self._require_bytes(self._first_byte + n_bytes, f"its {counted(self.n_cells, 'event')}")
        if len(fitting) > 1:
            raise InputError(f"Its header and its keywords disagree on where the events start: {sorted(fitting)}.")
        if self.n_cells and not fitting:
            held = max(places[0][1] + 1 - places[0][0], 0) // sum(self.widths)
            raise InputError(f"Its keyword $TOT promises {counted(self.n_cells, 'event')}, and its data has {held:,}.")

    def _require_bytes(self, end: int, what: str) -> None:
        if end > self._size:
            raise InputError(f"It is cut short: {what} would end at byte {end:,}, and it has {self._size:,}.")

    def _decode_integers(self, content: np.ndarray) -> np.ndarray:
        """Widen each value to 64 bits, and clear the bits beyond its channel's range, which hold flags."""
        wide = np.zeros((len(content), len(self.widths), 8), np.uint8)
        for j, (width, end) in enumerate(zip(self.widths, np.cumsum(self.widths), strict=True)):
            wide[:, j, :width] = content[:, end - width : end][:, :: 1 if self.byte_order == "<" else -1]
        masks = [min(1 << (int(top) - 1).bit_length(), 2**64) - 1 for top in np.ceil(self._ranges)]
        return wide.view("<u8")[..., 0] & np.array(masks, np.uint64)

    def _scale(self, values: np.ndarray) -> np.ndarray:
        """Undo logarithmic amplifiers and gains, and give time in seconds, in place."""
        with np.errstate(over="ignore", invalid="ignore"):
            for j in np.flatnonzero(self._decades > 0):
                values[:, j] = self._lowest[j] * 10 ** (self._decades[j] * values[:, j] / self._ranges[j])
            for j in np.flatnonzero(self._factors != 1):
                values[:, j] *= self._factors[j]
        return values


@contextmanager
def _report_faulty_keywords() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"It lacks the keyword ${str(error.args[0]).upper()}, which an FCS file must have.") from error
    except (ValueError, OverflowError) as error:
        raise InputError(f"One of its keywords that must hold a number does not ({error}).") from error
    except (EOFError, IndexError, MemoryError, OSError, re.error) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which is that of a negative offset
            raise
        raise InputError(f"Its keywords or its analysis are damaged or cut short ({error}).") from error
