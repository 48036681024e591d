import hashlib
import http.server
import threading
import zipfile
from dataclasses import replace
from functools import partial

import pytest

from liteemg.common.errors import TargetError
from liteemg.trainer.corpus import load_corpus
from liteemg.trainer.fetch import SOURCES, fetch

FILES = {"LICENSE": b"MIT", "_readings_right_hand/12345-2/7.txt": b"1,-2,3,4,0,6,7,8,7\n" * 30}


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """The file that a server on loopback gives in place of the real archive."""
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    listing = "".join(
        f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in FILES.items()
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/data.zip"
        checksum = hashlib.sha256(listing.encode()).hexdigest()
        source = replace(SOURCES["myo-readings"], url=url, checksum=checksum)
        monkeypatch.setitem(SOURCES, "myo-readings", source)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "data.zip"
        server.shutdown()


def pack(path, files):
    with zipfile.ZipFile(path, "w") as file:
        for name, data in files.items():
            file.writestr(f"top/{name}", data)


def test_fetch_gives_a_corpus_and_keeps_the_users_edits(archive, tmp_path):
    pack(archive, {**FILES, "README.md": b"not wanted"})
    corpus, _ = fetch("myo-readings", tmp_path / "myo")
    recording = load_corpus(corpus)[0].first()
    assert (recording.subject, recording.session, recording.signal.shape) == ("12345", "2", (30, 8))
    assert recording.trials[0].label == "fist"
    assert not (tmp_path / "myo/README.md").exists()
    corpus.write_text("edited")
    assert fetch("myo-readings", tmp_path / "myo")[0].read_text() == "edited"


@pytest.mark.parametrize("message", ["checksum", "whole archive", "did not download"])
def test_a_bad_download_leaves_nothing(archive, tmp_path, message):
    pack(archive, {**FILES, "LICENSE": b"changed"})
    if message == "whole archive":
        archive.write_bytes(archive.read_bytes()[:-40])
    elif message == "did not download":
        archive.unlink()
    with pytest.raises(TargetError, match=message):
        fetch("myo-readings", tmp_path / "myo")
    assert not list((tmp_path / "myo").iterdir())
