"""Telling a file's format from its first bytes, and naming the formats that somatlas does not read."""

import re
from pathlib import Path
from typing import NamedTuple

from somatlas.errors import InputError

_SAVE = "Save the table in it as CSV or Parquet."
_UNPACK = "Unpack it, or pack it with gzip."
_NO_TABLE = "It holds no table."


class FileFormat(NamedTuple):
    """A file has this format if it starts with the `signature`, or if it is not text and has one of the `suffixes`.

    A format with `advice` is not read.
    """

    name: str
    signature: bytes | None
    suffixes: str = ""
    advice: str | None = None


FORMATS = [
    FileFormat("parquet", rb"PAR1[\x00-\x1f]"),
    FileFormat("npy", rb"\x93NUMPY"),
    FileFormat("sav", rb"\$FL[23]@\(#\)"),
    FileFormat("por", rb".{0,200}SPSS PORT FILE"),
    FileFormat("dta", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00"),
    FileFormat("sas7bdat", rb"\0{12}\xc2\xea\x81\x60"),
    FileFormat("xport", rb"HEADER RECORD\*{7}LIB"),
    FileFormat("an R data file (RData)", rb"RD[ABX][23]\n", ".rdata .rda", _SAVE),
    FileFormat("an R object (RDS)", rb"[XB]\n[\0\x02\x03]\0\0[\0\x02\x03]|A\n[23]\n\d{6}\n\d{6}\n", ".rds", _SAVE),
    FileFormat("a MATLAB file (MAT)", rb"MATLAB \d\.\d MAT-file", ".mat", _SAVE),
    FileFormat("a NetCDF file", rb"CDF[\x01\x02\x05]", ".nc .nc4", _SAVE),
    FileFormat("an HDF5 file", rb"\x89HDF\r\n", ".h5 .hdf5 .hdf .h5ad", _SAVE),
    FileFormat("an SQLite database", rb"SQLite format 3\0", "", _SAVE),
    FileFormat("a DuckDB database", rb".{8}DUCK.\0", "", _SAVE),
    FileFormat("an Access database", rb"\0\x01\0\0Standard (Jet|ACE) DB", "", _SAVE),
    FileFormat("a dBase table", None, ".dbf", _SAVE),
    FileFormat("a shapefile", rb"\0\0\x27\x0a", "", _SAVE),
    FileFormat("a Feather or Arrow file", rb"ARROW1\0|FEA1\0", ".feather .arrow .arrows .ipc", _SAVE),
    FileFormat("an Avro file", rb"Obj\x01", "", _SAVE),
    FileFormat("an ORC file", rb"ORC[\x00-\x08]", ".orc", _SAVE),
    FileFormat("a cytometry file (FCS)", rb"FCS\d\.\d {4}", "", "The command map and somatlas.CytometryAtlas read it."),
    FileFormat("a FITS file", rb"SIMPLE  = +T", "", _SAVE),
    FileFormat("a GRIB file", rb"GRIB...[\x01\x02]", "", _SAVE),
    FileFormat("a JMP table", None, ".jmp", _SAVE),
    FileFormat("a Matrix Market file", rb"%%MatrixMarket", "", _SAVE),
    FileFormat("a Python pickle, which is not safe to open", rb"\x80[\x02-\x05]", ".pkl .pickle .joblib .pt", _SAVE),
    FileFormat("an archive of NumPy arrays (npz)", None, ".npz", "Save one of them as a .npy file."),
    FileFormat("a model of somatlas", None, ".somatlas", _NO_TABLE),
    FileFormat("a Numbers spreadsheet", None, ".numbers", _SAVE),
    FileFormat("a Word or other office document", rb"\{\\rtf1", ".doc .docx .odt .ppt .pptx .odp", _SAVE),
    FileFormat("a PDF document", rb"%PDF-\d", "", _SAVE),
    FileFormat("a web page (HTML)", rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>]|table[\s>])", "", _SAVE),
    FileFormat("an XML file", rb"(\xef\xbb\xbf)?<\?xml\s", "", _SAVE),
    FileFormat("a pointer of Git LFS", rb"version https://git-lfs", "", "Fetch the file itself with git lfs pull."),
    FileFormat("a PNG image", rb"\x89PNG", "", _NO_TABLE),
    FileFormat("a JPEG image", rb"\xff\xd8\xff", "", _NO_TABLE),
    FileFormat("a GIF image", rb"GIF8[79]a", "", _NO_TABLE),
    FileFormat("a TIFF image", rb"II[*+]\0|MM\0[*+]", "", _NO_TABLE),
    FileFormat("an image", rb"RIFF....WEBP", ".bmp .heic .avif", _NO_TABLE),
    FileFormat("sound or video", rb"RIFF....(WAVE|AVI )|\0...ftyp", ".mp3 .ogg .flac .mkv", _NO_TABLE),
    FileFormat("a bzip2 archive", rb"BZh\d1AY&SY", "", _UNPACK),
    FileFormat("an xz archive", rb"\xfd7zXZ\0", "", _UNPACK),
    FileFormat("a Zstandard archive", rb"\x28\xb5\x2f\xfd", "", _UNPACK),
    FileFormat("an LZ4 archive", rb"\x04\x22\x4d\x18", "", _UNPACK),
    FileFormat("a 7z archive", rb"7z\xbc\xaf\x27\x1c", "", _UNPACK),
    FileFormat("a RAR archive", rb"Rar!\x1a\x07", "", _UNPACK),
    FileFormat("a tar archive", rb".{257}ustar[\0 ]", "", "Unpack it."),
    FileFormat("workbook", rb"PK\x03\x04|\xd0\xcf\x11\xe0"),
]
# A file with such a name and no known signature is damaged, and its own reader says so best.
_BY_SUFFIX = {".parquet": "parquet", ".npy": "npy", ".sav": "sav", ".sas7bdat": "sas7bdat"}


def detect_format(path: Path, start: bytes) -> str:
    """Return the name of the format of a file that begins with `start`, or "text". Refuse one that is not read."""
    suffix = path.suffix.lower()
    is_binary = re.search(rb"[\0-\x08]", start) and not start.startswith((b"\xff\xfe", b"\xfe\xff"))
    for known in FORMATS:
        if (known.signature and re.match(known.signature, start, re.DOTALL)) or (
            is_binary and suffix in known.suffixes.split()
        ):
            if known.advice:
                raise InputError(f"It is {known.name}. {known.advice}")
            return known.name
    return _BY_SUFFIX.get(suffix, "text") if start else "text"
