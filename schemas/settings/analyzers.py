"""A user's own analyzer, as the settings file gives it."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from schemas.settings.sections import ANY_CASE, Section

BUILT_IN_ANALYZERS = ("standard", "plain")
MAX_FILE_BYTES = 32 * 2**20
MAX_WORD_LENGTH = 100
# A line of a jieba dictionary: a word, then perhaps a frequency and a part of speech.
_PART_OF_SPEECH = r"eng|n[rstzg][ft]?|[a-z][dgnqz]?|u[jlv]|r[r]|m[q]|v[i]"
_ENTRY = re.compile(
    rf"(.+?)(?:\s+(-?\d+)(\s+[a-z]+)?|(?<=[^\x00-\x7f])\s+(?:{_PART_OF_SPEECH})|\s+(?:n[rstz]?|eng))?"
)


def _lines(given: object) -> list[str]:
    """Of a list, or of the file that a string names."""
    if isinstance(given, str):
        path = Path(given).expanduser()
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"{given} is larger than {MAX_FILE_BYTES} bytes")
            given = path.read_text("utf-8-sig").splitlines()
        except OSError as error:
            raise ValueError(f"cannot read the file {given}: {error.strerror}; or give a list") from None
        except UnicodeDecodeError:
            raise ValueError(f"{given} is not UTF-8; save it as UTF-8") from None
    if not isinstance(given, list | tuple):
        raise ValueError("must be a list of words, or the path of a file with one on each line")
    for line in given:
        if not isinstance(line, str):
            raise ValueError(f"holds {line!r}; put quotes around words such as no, on and 42")
        if len(line) > MAX_WORD_LENGTH:
            raise ValueError(f"holds a line of more than {MAX_WORD_LENGTH} characters")
    return [line.strip() for line in given if line.strip()]


class AnalyzerSettings(Section):
    extends: Annotated[Literal["standard", "plain"], ANY_CASE] = "standard"
    dictionary: dict[str, int | None] = Field({})
    """Words with their frequencies."""
    stop_words: list[str] = Field([])

    @field_validator("dictionary", mode="plain")
    @classmethod
    def _entries(cls, given: object) -> dict[str, int | None]:
        entries = list(filter(None, map(_ENTRY.fullmatch, _lines(given))))
        words = {entry[1]: int(entry[2]) if entry[2] else None for entry in entries}
        for word, frequency in words.items():
            # jieba would apply a 0 to every analyzer in the process.
            if frequency is not None and not 0 < frequency < 2**53:
                raise ValueError(f"the frequency of {word!r} must be at least 1, and below 2^53")
        # The number of `iPhone 15` may be part of the name.
        return words | {
            entry[0]: None for entry in entries if entry[2] and not entry[3] and entry[1].isascii()
        }

    @field_validator("stop_words", mode="plain")
    @classmethod
    def _words(cls, given: object) -> list[str]:
        return _lines(given)
