"""Asking for a page of a listing, and the page."""

from typing import Annotated, Generic, TypeVar

from pydantic import ConfigDict, Field

from schemas.fields import Shape, length

Entry = TypeVar("Entry")


class PageRequest(Shape):
    limit: int = Field(50, ge=1, le=100)
    cursor: Annotated[str, length(4096, shortest=0)] | None = Field(
        None, description="The `next_cursor` of the page before, at most an hour old."
    )


class PageInUrl(PageRequest):
    model_config = ConfigDict(strict=False)  # a URL's numbers are text


class Page(Shape, Generic[Entry]):
    items: list[Entry]
    next_cursor: str | None
