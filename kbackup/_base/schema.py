"""The base of options and results, and the argument forms that they accept."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from kbackup._base.arguments import check_unicode
from kbackup._base.errors import UsageError, suggestion

OneOrMany = str | Iterable[str]


def listed(value: Any) -> Any:
    """Turn a lone string into a tuple of one, and None into an empty one."""
    if value is None:
        return ()
    return (value,) if isinstance(value, str) else value


def split_commas(value: Any) -> Any:
    values = listed(value)
    if not isinstance(values, Iterable):
        return values
    values = tuple(values)
    if not all(isinstance(each, str) for each in values):
        return values
    check_unicode(*values)
    parts = [part.strip() for each in values for part in each.split(",")]
    # An unset shell variable must not turn `-n "$NS"` into "every namespace".
    if "" in parts:
        raise ValueError("an empty name is not allowed")
    return tuple(dict.fromkeys(parts))


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]


class Frozen(BaseModel):
    """An immutable model, whose errors never quote their input."""

    # Validators are built on first use, which keeps start-up short.
    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)


class Options(Frozen):
    """A model of a caller's arguments, which refuses unknown ones."""

    model_config = ConfigDict(extra="forbid")

    def _check_as_arguments(self) -> None:
        """Raise UsageError for what a stored model may hold, but a caller may not pass."""


OptionsType = TypeVar("OptionsType", bound=Options)


def validate_options(
    model: type[OptionsType], arguments: Any, also_known: Iterable[str] = ()
) -> OptionsType:
    """Validate keyword arguments. None stands for the default."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in given.keys() - model.model_fields.keys():
        hint = suggestion(name, [*model.model_fields, *also_known])
        raise UsageError(f"Unknown argument {name!r}.{hint}")
    try:
        options = model(**given)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, UsageError):
            raise cause from None
        raise UsageError(f"Invalid {first['loc'][0]}: {cause or first['msg']}.") from None
    options._check_as_arguments()
    return options
