"""A study's finished maps on disk, so that an interrupted or a longer study does not train them again."""

import json
import os
import zlib
from pathlib import Path

from somatlas.io.output.folder import faults_named
from somatlas.methods.cognitive.study.design import Job
from somatlas.methods.cognitive.study.trials import Record


class Journal:
    """A file in `folder` with a line for each job. Its name has the study's `digest`, so it serves no other.

    It holds measures and class names, and no text. Without a folder, nothing is kept.
    """

    def __init__(self, folder: str | os.PathLike[str] | None, digest: str) -> None:
        self._path = None if folder is None else Path(folder, f".somatlas-study-{digest}.log")
        self.done: dict[Job, list[Record]] = {}
        if self._path is None:
            return
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            check, _, entry = line.partition(b" ")
            if check == _check(entry) and entry:  # otherwise it was cut short or changed, and its job is done again
                job, records = json.loads(entry)
                self.done[Job(*job)] = records

    def add(self, job: Job, records: list[Record]) -> None:
        self.done[job] = records
        if self._path is not None:
            entry = json.dumps([job, records]).encode()
            with faults_named(self._path.parent):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab") as file:
                    file.write(b"\n" + _check(entry) + b" " + entry)


def _check(entry: bytes) -> bytes:
    return b"%08x" % zlib.crc32(entry)
