r"""How a word is spelled in subwords.

`_` ends every word, so a real one is written `\u`, a backslash `\\`, and a character that the
vocabulary lacks by its number: `\8364;`.
"""

import re

WORD_END = "_"
ESCAPE_CHARACTERS = "\\_u;0123456789"

_ESCAPE = re.compile(r"\\(u|\\|[0-9]+;)")
_UNDECODABLE = "\u3013"


def escape_reserved(word: str) -> str:
    """Escapes the characters that never stand for themselves."""
    return word.replace("\\", "\\\\").replace("_", "\\u").replace("\n", "\\10;")


def escape(word: str, alphabet: set[str]) -> str:
    if not word.isalnum():
        word = escape_reserved(word)
    if not alphabet.issuperset(word):
        word = "".join(c if c in alphabet else f"\\{ord(c)};" for c in word)
    return word + WORD_END


def unescape(word: str) -> str:
    """Takes a word without its WORD_END."""
    return _ESCAPE.sub(_unescaped, word)


def _unescaped(match: re.Match[str]) -> str:
    if not match[1].endswith(";"):
        return "_" if match[1] == "u" else "\\"
    try:
        return chr(int(match[1][:-1]))
    except (ValueError, OverflowError):
        return _UNDECODABLE
