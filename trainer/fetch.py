"""Download a public data set at a pinned commit, and describe it as a corpus."""

import hashlib
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.request import urlopen

from liteemg.common.errors import InputError, TargetError
from liteemg.common.files import replacing

LARGEST_BYTES = 2**30
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Source:
    url: str  # of a ZIP archive with one top folder
    members: str  # a pattern for the paths to keep, below that folder
    # GitHub may compress a commit anew, so this is the SHA-256 of the files' sorted `sha256sum`.
    checksum: str
    corpus: str
    notes: tuple[str, ...] = ()


SOURCES = {
    "myo-readings": Source(
        url="https://github.com/aljazfrancic/myo-readings-dataset/archive/"
        "2630b1dd8b83b2fa386f06d536f64254ad541ac5.zip",
        members=r"LICENSE|_readings_right_hand/\d+-\d+/\d\.txt",
        checksum="6c182afbea839f11518c1945f831ebfcea305d51b36c57d26aa19fd7ea832613",
        corpus="""format = 1

[datasets.myo]
files = "_readings_right_hand/{subject}-{session}/*.txt"
# These have a malformed row.
exclude = ["19999-2/2.txt", "64917-1/2.txt", "64917-2/1.txt", "64917-2/4.txt", "64917-3/7.txt"]
rate = 200
label = 9

[datasets.myo.classes]
0 = "rest"
1 = "flexion"
2 = "extension"
3 = "radial deviation"
4 = "ulnar deviation"
5 = "pronation"
6 = "supination"
7 = "fist"

[datasets.myo.split]
by = "subject"
""",
        notes=(
            "myo-readings is by Aljaž Frančič and contributors, under the MIT licence.",
            "Five of its 928 recordings have a malformed row, and the corpus file excludes them.",
        ),
    )
}


def fetch(
    name: str, folder: Path, progress: Callable[[str, int, int], None] = lambda *_: None
) -> tuple[Path, tuple[str, ...]]:
    """Return the corpus file and the data set's notes. A file already there is left as it is."""
    if name not in SOURCES:
        raise InputError(f"There is no data set {name!r}. Choose {', '.join(SOURCES)}.")
    source = SOURCES[name]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as download:
        _download(source.url, download, progress)
        try:
            with zipfile.ZipFile(download) as archive:
                _unpack(archive, source, folder)
        except zipfile.BadZipFile, zlib.error:
            raise TargetError(
                f"{source.url} did not arrive as a whole archive. Try again."
            ) from None
    corpus = folder / "corpus.toml"
    _write_new(corpus, source.corpus.encode())
    return corpus, source.notes


def _download(url: str, file: IO[bytes], progress: Callable[[str, int, int], None]) -> None:
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            while chunk := response.read(2**20):
                if file.write(chunk) and file.tell() > LARGEST_BYTES:
                    raise TargetError(f"{url} is far larger than the data set. Check your proxy.")
                progress(f"downloading, {file.tell() >> 20} MB", 0, 0)
    except (OSError, HTTPException) as error:
        raise TargetError(f"{url} did not download ({error}). Check the connection.") from None


def _unpack(archive: zipfile.ZipFile, source: Source, folder: Path) -> None:
    paths = ((entry.filename.partition("/")[2], entry) for entry in archive.infolist())
    members = {path: entry for path, entry in paths if re.fullmatch(source.members, path)}
    listing = hashlib.sha256()
    if sum(entry.file_size for entry in members.values()) <= LARGEST_BYTES:
        for path in sorted(members):
            digest = hashlib.sha256(archive.read(members[path])).hexdigest()
            listing.update(f"{digest}  {path}\n".encode())
    if listing.hexdigest() != source.checksum:
        raise TargetError(f"The files from {source.url} fail their checksum, and none is kept.")
    for path, entry in members.items():
        _write_new(folder / path, archive.read(entry))


def _write_new(path: Path, content: bytes) -> None:
    if not path.exists():
        with replacing(path) as scratch:
            scratch.write_bytes(content)
