"""The base of options and results, and the argument forms that they accept."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from kbackup._base.arguments import check_unicode
from kbackup._base.errors import UsageError, suggestion

OneOrMany = str | Iterable[str]

_LOST = "lost in a pickle"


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
    """An immutable model, whose errors never quote their input.

    Private attributes hold what a result acts with: connections, stores and keys. So they are not
    compared, a copy shares them, and a pickle lacks all but those named in `__pickled__`.
    """

    # Validators are built on first use, which keeps start-up short.
    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)

    # pydantic would yield pairs of field and value, and `in` would look among those.
    __iter__: ClassVar[Any] = None
    __pickled__: ClassVar[tuple[str, ...]] = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BaseModel):
            return NotImplemented
        if type(self) is not type(other):
            return False
        return self.__dict__ == other.__dict__ or fields_of(self) == fields_of(other)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        shared = {id(each): each for each in (self.__pydantic_private__ or {}).values()}
        memo = {} if memo is None else memo
        memo.update(shared)
        return super().__deepcopy__(memo)

    def __getstate__(self) -> dict[Any, Any]:
        state, private = super().__getstate__(), self.__pydantic_private__ or {}
        kept = (*self.__pickled__, _LOST)
        if lost := {name for name in private if private[name] is not None and name not in kept}:
            rest = {name: value for name, value in private.items() if name not in lost}
            state["__pydantic_private__"] = rest | {_LOST: lost | rest.get(_LOST, set())}
        return state

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name):
            if name in self.__private_attributes__ and has_lost(self, name):
                raise UsageError(
                    f"This {type(self).__name__} was unpickled, and a pickle holds no connection "
                    f"and no key. Its fields can be read. {self._instead_of_pickle()}"
                )
            return super().__getattr__(name)

    def _instead_of_pickle(self) -> str:
        return "For more, repeat the call that gave it, in this process."


def fields_of(model: BaseModel) -> dict[str, Any]:
    """Return a model's fields as they are, for making another model."""
    return {name: getattr(model, name) for name in type(model).model_fields}


def has_lost(model: Frozen, attribute: str) -> bool:
    """Return whether pickling has taken this private attribute away."""
    return attribute in (model.__pydantic_private__ or {}).get(_LOST, ())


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
