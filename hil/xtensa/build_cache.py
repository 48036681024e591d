"""Keep what is slow to build in the user's cache, under a key made of all that went into it."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from liteemg.common.files import replacing


def built_once(name: str, ingredients: Iterable[bytes], build: Callable[[Path], None]) -> Path:
    """The cached file `name`, which `build` writes, in a scratch folder, if it is not there yet."""
    key = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in ingredients))
    path = user_cache_path("liteemg") / key.hexdigest()[:24] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name("lock")):
            if not path.exists():
                with replacing(path) as scratch:
                    build(scratch)
    return path
