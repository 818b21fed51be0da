"""The fences that stay around rows which are copied from Markdown, such as from a chat."""

import re

FENCE = re.compile(r"\s*+(?:```++|~~~++) ?[\w-]*+\s*+")
