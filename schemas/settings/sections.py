"""What all parts of the settings have in common."""

from pathlib import Path

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, model_validator

ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def absolute(location: str) -> str:
    """Replicas do not share the caller's current folder."""
    return location if "://" in location else str(Path(location).expanduser().absolute())


class Section(BaseModel):
    model_config = ConfigDict(
        strict=False, extra="forbid", allow_inf_nan=False, frozen=True, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_in_any_case(cls, values: object) -> object:
        if isinstance(values, cls):
            return values
        if not isinstance(values, dict):
            raise ValueError(f"must be a mapping with some of these keys: {', '.join(cls.model_fields)}")
        lowered = {str(key).lower(): value for key, value in values.items()}
        aliases = (field.validation_alias for field in cls.model_fields.values())
        known = {
            *cls.model_fields,
            *(name for a in aliases if isinstance(a, AliasChoices) for name in a.choices),
        }
        for key in lowered.keys() - known:
            raise ValueError(f"{key!r} is not a setting; there are: {', '.join(cls.model_fields)}")
        return lowered
