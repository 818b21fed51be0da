"""Settings: a YAML file, overridden by SCOPEFUSE_* variables, overridden by flags."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from schemas.errors import ScopefuseError, invalid, invalid_from
from schemas.model_settings import EmbeddingSettings, ModelName, RerankerSettings, is_none
from schemas.profiles import CLASSIC, Profile, ProfileName, Weights, as_listed, with_built_in
from schemas.sections import Section, absolute

NO_EMBEDDING = "none"
DEFAULT_SHARDS = 8

ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Settings(Section):
    data: Annotated[str, Field(min_length=1), AfterValidator(absolute)] = Field(
        "scopefuse-data", validate_default=True
    )
    shards: int = Field(DEFAULT_SHARDS, ge=1, le=4096)
    analyzer: Annotated[Literal["standard", "plain"], ANY_CASE] = "standard"
    embedding: ModelName = "minilm"
    embeddings: dict[ModelName, EmbeddingSettings] = Field(default_factory=dict)
    reranker: RerankerSettings | None = None
    weights: Weights = Weights()
    profiles: dict[ProfileName, Profile] = Field({}, validate_default=True)
    """Once validated, the built-in ones too."""
    profile: ProfileName = CLASSIC
    cache_size: ByteSize = ByteSize(2**30)
    max_staleness: float = Field(0, ge=0)  # seconds
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=1, le=65535)
    address: str | None = None
    auth: bool = False
    allow_open_access: bool = False

    @field_validator("embedding", mode="before")
    @classmethod
    def _none_in_any_spelling(cls, name: object) -> object:
        return NO_EMBEDDING if is_none(name) else name

    @field_validator("embeddings", mode="before")
    @classmethod
    def _models_default_to_their_names(cls, listed: object) -> object:
        if not isinstance(listed, dict):
            return listed
        if any(map(is_none, listed)):
            raise ValueError(f"{NO_EMBEDDING!r} cannot name a model")
        return {
            name: {"model": name} | (entry or {}) if isinstance(entry, dict | None) else entry
            for name, entry in listed.items()
        }

    @field_validator("reranker", mode="before")
    @classmethod
    def _a_name_or_a_section(cls, reranker: object) -> object:
        if is_none(reranker) or reranker is False:  # YAML reads `off` as false
            return None
        return {"model": reranker} if isinstance(reranker, str) else reranker

    @field_validator("profiles", mode="before")
    @classmethod
    def _an_empty_profile_has_the_defaults(cls, listed: object) -> object:
        if not isinstance(listed, dict):
            return {} if listed is None else listed
        return {name: {} if profile is None else profile for name, profile in listed.items()}

    @field_validator("profiles")
    @classmethod
    def _complete_profiles(cls, own: dict[str, Profile]) -> dict[str, Profile]:
        return with_built_in(own)

    @field_validator("profile")
    @classmethod
    def _a_listed_profile(cls, name: str, info: ValidationInfo) -> str:
        return as_listed(name, info.data["profiles"]) if "profiles" in info.data else name

    def embedding_models(self) -> dict[str, EmbeddingSettings]:
        """The models to load, by name, the default first."""
        if self.embedding == NO_EMBEDDING:
            return {}
        # A name that comes from a variable has lost its letter case.
        default = next((name for name in self.embeddings if name.lower() == self.embedding.lower()), None)
        if default is None:
            return {self.embedding: EmbeddingSettings(model=self.embedding)} | self.embeddings
        return {default: self.embeddings[default]} | self.embeddings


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
