"""Check what users write and store, with one-line errors."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from .errors import InputError


def require_format(content: dict[str, Any], newest: int, path: Path) -> None:
    if (found := content.get("format", newest)) not in range(1, newest + 1):
        raise InputError(f"{path} is in format {found!r}, and {newest} is known. Upgrade liteemg.")


def validated[Model: BaseModel](kind: type[Model], values: dict[str, Any], where: str) -> Model:
    """Build a model from a user's values, with the first fault as a one-line error."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        unknown = fault["type"] == "extra_forbidden"
        cause = "there is no such setting" if unknown else fault["msg"].lower()
        raise InputError(f"{where}: `{'.'.join(map(str, fault['loc']))}`: {cause}.") from None
