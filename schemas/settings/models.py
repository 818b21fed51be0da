"""The settings of embedding models and of the reranker."""

import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, HttpUrl, ValidationInfo, field_validator, model_validator

from schemas.settings.sections import Section, absolute

PRESETS = ("minilm", "multilingual")
ENDPOINT_ONLY = ("api_key_env", "timeout", "write_timeout", "batch_size", "dimensions")


def is_none(name: object) -> bool:
    return name is None or (isinstance(name, str) and name.lower() == "none")


def located(name: str) -> str:
    """A folder's name becomes its absolute path. A folder cannot hide a preset."""
    if name.lower() in PRESETS:
        return name.lower()
    return absolute(name) if Path(name).expanduser().is_dir() else name


def _without_secrets(url: HttpUrl) -> HttpUrl:
    parts = urlsplit(str(url))
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("must not hold a user, a password, `?` or `#`; give a key through api_key_env")
    return url


def _variable_name(name: str) -> str:
    # Strict, so that a key pasted here by mistake is refused before any message can repeat it.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, in capitals, and not the key itself")
    return name


ModelName = Annotated[str, Field(min_length=1), AfterValidator(located)]


class ModelSettings(Section):
    """A model behind an endpoint if it has a `url`, and otherwise one that runs here."""

    url: Annotated[HttpUrl, AfterValidator(_without_secrets)] | None = None
    model: str = Field(min_length=1)
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    timeout: float = Field(5, gt=0)  # seconds for a search's call, retries included

    @field_validator("model")
    @classmethod
    def _located_unless_remote(cls, model: str, info: ValidationInfo) -> str:
        return model if info.data.get("url") else located(model)

    @model_validator(mode="after")
    def _endpoint_settings_have_an_endpoint(self) -> Self:
        for name, field in type(self).model_fields.items():
            if self.url is None and name in ENDPOINT_ONLY and getattr(self, name) != field.default:
                raise ValueError(f"{name} applies to an endpoint, so it needs a url")
        return self


class EmbeddingSettings(ModelSettings):
    write_timeout: float = Field(60, gt=0)  # seconds for each batch of a write, retries included
    batch_size: int = Field(32, ge=1, le=2048)
    dimensions: int | None = Field(None, ge=1)
    # None leaves the choice to the model.
    query_prefix: str | None = None
    passage_prefix: str | None = None


class RerankerSettings(ModelSettings):
    pass
