"""Keep what is slow to build in the user's cache, under a key made of all that went into it."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from liteemg.common.errors import TargetError
from liteemg.common.files import replacing

_KEPT = 8  # each may hold megabytes of weights


def built_once(name: str, ingredients: Iterable[bytes], build: Callable[[Path], None]) -> Path:
    """The cached file `name`, which `build` writes, in a scratch folder, if it is not there yet."""
    path = _folder(_key(ingredients)) / name
    if not path.exists():
        with FileLock(path.with_name("lock")):
            if not path.exists():
                with replacing(path) as scratch:
                    build(scratch)
    return path


def built_lately(path: Path, ingredients: Iterable[bytes], build: Callable[[], Path]) -> None:
    """Put at `path` what `build` makes, or a copy if it is among the last few that were built."""
    folder = _folder("lately")
    kept, lock = folder / f"{_key(ingredients)}.built", FileLock(folder / "lock")
    with lock:
        if kept.exists():
            shutil.copy(kept, path)
            return
    build().replace(path)
    with lock:
        with replacing(kept) as scratch:
            shutil.copy(path, scratch)
        for old in sorted(folder.glob("*.built"), key=lambda each: -each.stat().st_mtime)[_KEPT:]:
            old.unlink()


def _folder(name: str) -> Path:
    folder = user_cache_path("liteemg") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TargetError(
            f"cannot make {folder} ({error.strerror}); set XDG_CACHE_HOME to a folder of your own"
        ) from None
    return folder


def _key(ingredients: Iterable[bytes]) -> str:
    parts = (hashlib.sha256(part).digest() for part in ingredients)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:24]
