"""Options that several commands have, declared once."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel

type Command = Callable[..., None]


def with_options_of(declaration: Command) -> Callable[[Command], Command]:
    """Give a command the parameters of `declaration`, which arrive in its `**options`."""

    def extend(command: Command) -> Command:
        own = [p for p in signature(command).parameters.values() if p.kind != Parameter.VAR_KEYWORD]
        shared = signature(declaration).parameters.values()
        vars(command)["__signature__"] = signature(command).replace(parameters=[*own, *shared])
        return command

    return extend


def settings_from[Model: BaseModel](kind: type[Model], options: dict[str, Any]) -> Model:
    """Check a command's options as the settings of the same names."""
    from liteemg.common.documents import validated

    known = {name: value for name, value in options.items() if name in kind.model_fields}
    return validated(kind, known, "Options")
