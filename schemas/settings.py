"""Settings: a YAML file, overridden by SCOPEFUSE_* variables, overridden by flags."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from schemas.errors import ScopefuseError, invalid, invalid_from

NO_EMBEDDING = "none"
DEFAULT_SHARDS = 8

ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def _absolute(location: str) -> str:
    """Replicas do not share the caller's current folder."""
    return location if "://" in location else str(Path(location).expanduser().absolute())


def _embedding_name(name: object) -> object:
    if name is None or (isinstance(name, str) and name.lower() == NO_EMBEDDING):
        return NO_EMBEDDING
    return _absolute(name) if isinstance(name, str) and name and Path(name).expanduser().is_dir() else name


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_in_any_case(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        lowered = {str(key).lower(): value for key, value in values.items()}
        aliases = (field.validation_alias for field in cls.model_fields.values())
        known = {
            *cls.model_fields,
            *(name for a in aliases if isinstance(a, AliasChoices) for name in a.choices),
        }
        for key in lowered.keys() - known:
            raise ValueError(f"{key!r} is not a setting; there are: {', '.join(cls.model_fields)}")
        return lowered


class Weights(Section):
    """Of the two types of channel, in a hybrid search that names no fusion."""

    lexical: float = Field(1, ge=0, validation_alias=AliasChoices("lexical", "keyword", "text"))
    vector: float = Field(1, ge=0)

    @model_validator(mode="after")
    def _one_is_positive(self) -> Self:
        if not (self.lexical or self.vector):
            raise ValueError("must not both be 0")
        return self


class Settings(Section):
    data: Annotated[str, Field(min_length=1), AfterValidator(_absolute)] = Field(
        "scopefuse-data", validate_default=True
    )
    shards: int = Field(DEFAULT_SHARDS, ge=1, le=4096)
    analyzer: Annotated[Literal["standard", "plain"], ANY_CASE] = "standard"
    embedding: Annotated[str, Field(min_length=1), BeforeValidator(_embedding_name)] = "minilm"
    weights: Weights = Weights()
    cache_size: ByteSize = ByteSize(2**30)
    max_staleness: float = Field(0, ge=0)  # seconds
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=1, le=65535)
    address: str | None = None
    auth: bool = False
    allow_open_access: bool = False


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="SCOPEFUSE_", env_nested_delimiter="__")


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """A flag that is None was not given."""
    try:
        values = _merged(_read_file(file) if file else {}, EnvSettingsSource(_Variables)())
        return Settings.model_validate(_merged(values, {k: v for k, v in flags.items() if v is not None}))
    except SettingsError as error:
        raise invalid([], f"SCOPEFUSE_* variables: {error}") from None
    except ValidationError as error:
        refusal = invalid_from(error.errors())
        raise ScopefuseError(refusal.code, f"settings: {refusal}", refusal.details) from None


def _merged(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in override.items():
        name = next((name for name in merged if str(name).lower() == key.lower()), key)
        both_sections = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merged(merged[name], value) if both_sections else value
    return merged


def _read_file(file: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise invalid([], f"cannot read settings from {file}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise invalid([], f"{file} must hold settings as `name: value` lines")
    return values or {}
