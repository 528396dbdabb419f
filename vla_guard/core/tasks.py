"""When two instructions are the same task."""

import re
import unicodedata
from functools import lru_cache

from vla_guard.core.errors import InputError

_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}\N{MODIFIER LETTER APOSTROPHE}"
# A hyphen that begins a number. "Turn by -90" is another task than "turn by 90".
_NEGATIVE_SIGN = re.compile(r"(?<!\w)-(?=\d)")


def task_key(task: str) -> str:
    """An instruction without its letter case, spacing, punctuation and Unicode form.

    >>> task_key("Pick up the  alphabet-soup.")
    'pick up the alphabet soup'
    """
    if not isinstance(task, str):
        raise InputError(f"task must be the instruction as text, not a {type(task).__name__}.")
    return _key(task)


@lru_cache(maxsize=1024)
def _key(task: str) -> str:
    text = unicodedata.normalize("NFKC", task).casefold()
    text = _NEGATIVE_SIGN.sub("\N{MINUS SIGN}", text)
    return " ".join("".join(map(_without_punctuation, text)).split())


def _without_punctuation(character: str) -> str:
    category = unicodedata.category(character)
    # Format characters, such as a byte order mark, are invisible.
    if character in _APOSTROPHES or category == "Cf":
        return ""
    return " " if category.startswith("P") else character
