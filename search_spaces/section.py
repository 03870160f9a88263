"""What every block of a study file has in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from search_spaces.errors import InputError, did_you_mean

Count = Annotated[int, Field(ge=1, le=100_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """Immutable settings that refuse unknown keys. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_default=True,
    )
    memory_only: ClassVar[set[str]] = set()
    """Settings that trade memory for time. They change a result only by rounding, and so enter no key."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:  # a heading whose lines are all commented out
            return {}
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), cls.model_fields)}")
        return given

    @field_validator("*", mode="before")
    @classmethod
    def _booleans_are_for_switches(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError(f"{str(value).lower()} is not a value of this setting, which is no switch.")
        return value

    @classmethod
    @cache
    def takes_whole_numbers(cls, name: str) -> bool:
        schema = cls.model_json_schema()["properties"][name]
        return any(option.get("type") == "integer" for option in schema.get("anyOf", [schema]))


@contextmanager
def explained(within: str = "") -> Iterator[None]:
    """Turn pydantic's report into one InputError that names the setting, its value and what is wrong."""
    try:
        yield
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(str(part) for part in (within, *error["loc"]) if part != "")
        if error["type"] == "value_error":
            cause = str(error["ctx"]["error"])
        else:
            cause = f"{error['input']!r} is not allowed. {error['msg'].replace('Input', 'It')}."
        raise InputError(f"{where}: {cause}" if where else cause) from None
