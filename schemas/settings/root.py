"""Settings: a YAML file, overridden by SCOPEFUSE_* variables, overridden by flags."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, ByteSize, Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from schemas.errors import ScopefuseError, invalid, invalid_from
from schemas.settings.analyzers import BUILT_IN_ANALYZERS, AnalyzerSettings
from schemas.settings.models import EmbeddingSettings, ModelName, RerankerSettings, is_none, located
from schemas.settings.operations import JobSettings, Limits, QueryLogSettings, Replicas
from schemas.settings.profiles import Profile, ProfileName, Weights, as_listed, with_built_in
from schemas.settings.sections import ANY_CASE, Section, absolute

NO_EMBEDDING = "none"
DEFAULT_SHARDS = 8


class Settings(Section):
    data: Annotated[str, Field(min_length=1), AfterValidator(absolute)] = Field(
        "scopefuse-data", validate_default=True
    )
    shards: int = Field(DEFAULT_SHARDS, ge=1, le=4096)
    analyzers: dict[Annotated[ProfileName, ANY_CASE], AnalyzerSettings] = Field({}, validate_default=True)
    """Once validated, the built-in ones too."""
    analyzer: Annotated[str, ANY_CASE] = "standard"
    embedding: ModelName = "minilm"
    embeddings: dict[ModelName, EmbeddingSettings] = Field(default_factory=dict)
    reranker: RerankerSettings | None = None
    weights: Weights = Weights()
    profiles: dict[ProfileName, Profile] = Field({}, validate_default=True)
    """Once validated, the built-in ones too."""
    profile: ProfileName | None = None
    """None leaves it to the route."""
    cache_size: ByteSize = ByteSize(2**30)
    huge_scope_rows: int = Field(50_000, ge=1)
    """From here on a scope gets tables of its own, and its content and vectors stay there."""
    max_staleness: float = Field(0, ge=0)  # seconds
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=1, le=65535)
    address: str | None = None
    auth: bool = False
    allow_open_access: bool = False
    limits: Limits = Limits()
    replicas: Replicas = Replicas()
    upkeep_interval: float = Field(5, gt=0)  # seconds
    log_file: Annotated[str, AfterValidator(absolute)] | None = None
    jobs: JobSettings = JobSettings()
    query_log: QueryLogSettings | None = None

    @field_validator("analyzers")
    @classmethod
    def _with_built_in_analyzers(cls, defined: dict[str, AnalyzerSettings]) -> dict[str, AnalyzerSettings]:
        for name in defined.keys() & BUILT_IN_ANALYZERS:
            raise ValueError(f"{name}: the name is taken; give another, with `extends: {name}`")
        return {
            name: AnalyzerSettings.model_validate({"extends": name}) for name in BUILT_IN_ANALYZERS
        } | defined

    @field_validator("analyzer")
    @classmethod
    def _a_listed_analyzer(cls, name: str, info: ValidationInfo) -> str:
        if name not in (listed := info.data.get("analyzers", [name])):
            raise ValueError(f"there is no analyzer {name!r}; there are: {', '.join(listed)}")
        return name

    @field_validator("query_log", mode="before")
    @classmethod
    def _a_switch_or_a_section(cls, log: object) -> object:
        return {"true": {}, "on": {}, "false": None, "off": None}.get(str(log).lower(), log)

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
    def _complete_profiles(cls, defined: dict[str, Profile]) -> dict[str, Profile]:
        return with_built_in(defined)

    @field_validator("profile")
    @classmethod
    def _a_listed_profile(cls, name: str | None, info: ValidationInfo) -> str | None:
        return as_listed(name, info.data["profiles"]) if name and "profiles" in info.data else name

    def embedding_models(self) -> dict[str, EmbeddingSettings]:
        """The models to load, by name, the default first."""
        if self.embedding == NO_EMBEDDING:
            return {}
        return dict([self.embedding_named(self.embedding)]) | self.embeddings

    def embedding_named(self, name: str) -> tuple[str, EmbeddingSettings]:
        """The name as the settings spell it, and its section. It need not be listed."""
        name = located(name)
        # A name that comes from a variable has lost its letter case.
        listed = next((listed for listed in self.embeddings if listed.lower() == name.lower()), None)
        return (name, EmbeddingSettings(model=name)) if listed is None else (listed, self.embeddings[listed])


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="SCOPEFUSE_", env_nested_delimiter="__")


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """A flag that is None was not given."""
    try:
        values = _merged(_read_file(file) if file else {}, _read_variables())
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


def _read_variables() -> dict[str, Any]:
    values = EnvSettingsSource(_Variables)()
    # Kubernetes gives this to every pod beside a service named scopefuse. Its other links name no setting.
    if str(values.get("port")).startswith(("tcp://", "udp://", "sctp://")):
        del values["port"]
    return values


def _read_file(file: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise invalid([], f"cannot read settings from {file}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise invalid([], f"{file} must hold settings as `name: value` lines")
    return values or {}
