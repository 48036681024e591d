"""Write a build folder, and read one back."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_type_hints
from zipfile import BadZipFile

import numpy as np
import onnx
from filelock import FileLock

from liteemg.common.errors import InputError

from . import ops
from .build import Build, Manifest
from .encoding import Array
from .kernel import Shape
from .program import Arithmetic
from .project import content_hash

FORMAT_VERSION = 2  # 1 has no `cut`
MANIFEST = "manifest.json"
ARRAYS = "program.npz"
DEPLOYMENT = "deployment.json"
LIBRARY = (MANIFEST, ARRAYS, "model.onnx", "src")
DEPLOYED = (DEPLOYMENT, "app", "gate", "host.onnx", "whole.onnx", "tokens.npz")
# A build is written under the first name, renamed to the second once it is whole, and moved out.
_WRITING, _WRITTEN = ".liteemg-writing", ".liteemg-written"
_LOCK = ".liteemg-lock"


@contextmanager
def writing(folder: Path, given: list[Path], deploying: bool = False) -> Iterator[None]:
    """Have a destination to oneself. It is checked again, since it may have changed meanwhile."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        for each in (folder, folder / "gate"):
            _move_out(each)  # what a compile that was killed had written
        _require_replaceable(folder, given, deploying)
        yield


def check_destination(folder: Path, given: list[Path], deploying: bool = False) -> None:
    """Refuse a folder in which a build would replace something that is not an earlier build."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder for the build")
    if any((folder / name).exists() for name in (_LOCK, _WRITTEN, DEPLOYMENT, ARRAYS)):
        with writing(folder, given, deploying):
            return
    _require_replaceable(folder, given, deploying)


def _require_replaceable(folder: Path, given: list[Path], deploying: bool) -> None:
    library, deployed = ([folder / name for name in names] for names in (LIBRARY, DEPLOYED))
    ours = library + deployed * (deploying or is_deployment(folder))
    earlier = library * _is_build(folder) + deployed * is_deployment(folder)
    if taken := [path.name for path in ours if path.exists() and path not in earlier]:
        raise InputError(f"{folder} is no build, and has its own {taken[0]}; name another folder")
    for path in given:
        if any(path.resolve().is_relative_to(own.resolve()) for own in ours):
            raise InputError(f"a build in {folder} would replace {path}; name another folder")
    for sources, record in (("src", MANIFEST), ("gate/src", MANIFEST), ("app", DEPLOYMENT)):
        if edited := _edited_source(folder / sources, record):
            raise InputError(f"{edited} has been edited, and would be replaced; move or delete it")


def save_build(
    folder: Path, manifest: Manifest, sources: Mapping[str, bytes], model: onnx.ModelProto
) -> Build:
    """Replace an earlier build's files, once all the new ones are written. Leave any others."""
    arrays: dict[str, Any] = {}
    document = {
        "format": FORMAT_VERSION,
        "sources": {name: content_hash(content) for name, content in sources.items()},
        "build": _plain(manifest, arrays),
    }
    build, new = Build(folder, manifest), Build(folder / _WRITING, manifest)
    if earlier := _generated_sources(folder):
        added = (build.source_folder / name for name in sources if name not in earlier)
        if taken := next((path for path in added if path.exists()), None):
            raise InputError(f"{taken} is your own, and would be replaced; move it or pass --name")
    shutil.rmtree(new.folder, ignore_errors=True)
    try:
        new.source_folder.mkdir(parents=True)
        for name, content in sources.items():
            (new.source_folder / name).write_bytes(content)
        new.float_model.write_bytes(model.SerializeToString())
        np.savez(new.folder / ARRAYS, digest=manifest.digest, **arrays)
        (new.folder / MANIFEST).write_text(json.dumps(document), encoding="utf-8")
        new.folder.rename(folder / _WRITTEN)
    finally:
        shutil.rmtree(new.folder, ignore_errors=True)
    _move_out(folder)
    return build


def _move_out(folder: Path) -> None:
    """Put a written build in place. The manifest goes last, so this can be begun again."""
    written = folder / _WRITTEN
    if (written / MANIFEST).is_file():
        for name in set(_generated_sources(folder)) - set(_generated_sources(written)):
            (folder / "src" / Path(name).name).unlink(missing_ok=True)
        (folder / "src").mkdir(exist_ok=True)
        paths = [path for path in written.rglob("*") if path.is_file()]
        for path in sorted(paths, key=lambda path: path.name == MANIFEST):
            path.replace(folder / path.relative_to(written))
    if written.is_dir():
        shutil.rmtree(written)


def is_deployment(folder: Path) -> bool:
    """Whether the folder was compiled with a scenario or a gate."""
    return (folder / DEPLOYMENT).is_file()


def remove_build(folder: Path) -> None:
    """Remove what `save_build` wrote, and nothing else."""
    if _is_build(folder):
        _remove(folder / "src", _generated_sources(folder))
        _remove(folder, LIBRARY[:-1])


def remove_deployment(folder: Path) -> None:
    """Remove what a scenario or a gate added to a build, and nothing else."""
    if is_deployment(folder):
        remove_build(folder / "gate")
        _remove(folder / "app", _generated_sources(folder, DEPLOYMENT))
        _remove(folder, [name for name in reversed(DEPLOYED) if (folder / name).is_file()])


def _remove(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        (folder / Path(name).name).unlink(missing_ok=True)
    if folder.name in ("src", "gate", "app") and folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def load_build(folder: Path) -> Build:
    """Read a folder that `compile_model` wrote."""
    if (folder / _WRITTEN / MANIFEST).is_file():
        raise InputError(f"a compile into {folder} has not finished; wait, or compile again")
    if is_deployment(folder) and not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} offloads its model; compile for another scenario")
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is no build; make one with `liteemg compile MODEL -o {folder}`")
    try:
        document = _document(folder)
        if document["format"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has build format {document['format']}, and this liteemg reads up to "
                f"{FORMAT_VERSION}; upgrade liteemg"
            )
        with np.load(folder / ARRAYS) as arrays:
            if arrays["digest"] != document["build"]["fields"]["digest"]:
                raise ValueError("its files come from different compilations")
            return Build(folder, _revived(document["build"], arrays, _classes()))
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile, FileNotFoundError) as error:
        raise InputError(f"the build in {folder} is damaged ({error}); compile it again") from None


def _document(folder: Path, name: str = MANIFEST) -> Any:
    return json.loads((folder / name).read_text(encoding="utf-8"))


def _is_build(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and (folder / ARRAYS).is_file()


def _edited_source(sources: Path, record: str) -> Path | None:
    try:
        hashes = {sources / n: h for n, h in _document(sources.parent, record)["sources"].items()}
    except OSError, ValueError, TypeError, KeyError, AttributeError:
        return None
    edited = (p for p in hashes if p.is_file() and content_hash(p.read_bytes()) != hashes[p])
    return next(edited, None)


def _generated_sources(folder: Path, name: str = MANIFEST) -> list[str]:
    try:
        return list(_document(folder, name)["sources"])
    except OSError, ValueError, TypeError, KeyError:
        return []


def _plain(item: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(item, Shape):
        return {"class": "Shape", "fields": _plain_fields(item._asdict(), arrays)}
    if is_dataclass(item):
        values = {field.name: getattr(item, field.name) for field in fields(item)}
        return {"class": type(item).__name__, "fields": _plain_fields(values, arrays)}
    if isinstance(item, np.ndarray):
        arrays[key := str(len(arrays))] = item
        return {"array": key}
    if isinstance(item, tuple | list):
        return [_plain(each, arrays) for each in item]
    return item.item() if isinstance(item, np.generic) else item


def _plain_fields(values: Mapping[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    return {name: _plain(value, arrays) for name, value in values.items()}


def _revived(item: Any, arrays: Mapping[str, Array], classes: Mapping[str, type]) -> Any:
    if isinstance(item, list):
        return tuple(_revived(each, arrays, classes) for each in item)
    if not isinstance(item, dict):
        return item
    if "array" in item:
        return arrays[item["array"]]
    values = {name: _revived(value, arrays, classes) for name, value in item["fields"].items()}
    return classes[item["class"]](**values)


def _classes() -> dict[str, type]:
    """The only classes that a file can name: those that a manifest's fields can hold."""
    ops.import_all()
    found: dict[str, type] = {"Shape": Shape}
    pending: list[Any] = [Manifest]
    while pending:
        kind = pending.pop()
        pending.extend(get_args(kind))
        if isinstance(kind, type) and found.get(kind.__name__) is not kind:
            if is_dataclass(kind):
                assert kind.__name__ not in found, f"two stored classes are named {kind.__name__}"
                found[kind.__name__] = kind
                pending.extend(get_type_hints(kind).values())
            if issubclass(kind, Arithmetic):
                pending.extend(kind.__subclasses__())
    return found
