"""Which spellings are the same word.

`key` says that in Python, and `pattern` says the same as a regular expression, for an ONNX file.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable

# The differences between two spellings that a column may ignore.
POINT_ZERO = "point zero"  # 2.0 is 2, as pandas writes a column of codes that has a gap.
ZEROS = "zeros"  # 007 is 7 and 1.50 is 1.5, as pandas reads them.
CASE = "case"  # Letter case, and the spacing between words.

SPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"  # What Python and Arrow strip, in RE2's syntax.
_WITH_POINT_ZERO = re.compile(r"(-?[0-9]+)[.,](0|00|0{4,})")  # 2.000 may be two thousand.
_DECIMAL = re.compile(r"(-?)0*([0-9]+)(?:\.([0-9]*?)0*)?")


def canonical(word: str) -> str:
    """One spelling for text that looks the same: macOS writes é as two characters, and spreadsheets hard spaces."""
    return unicodedata.normalize("NFC", word).replace("\u00a0", " ").replace("\r\n", "\n")


def key(word: str, ignored: Collection[str]) -> str:
    """What the spellings of one word have in common, where the `ignored` differences do not count."""
    if word[-1:].isdigit() or word.endswith("."):
        if POINT_ZERO in ignored and (match := _WITH_POINT_ZERO.fullmatch(word)):
            word = match[1]
        if ZEROS in ignored and (match := _DECIMAL.fullmatch(word)):
            sign, whole, fraction = match.groups()
            return f"{sign}{whole}.{fraction}" if fraction else sign + whole
    if CASE in ignored:
        word = " ".join(word.split())
        return word.lower() if word.isascii() else "".join(map(_folded, word))
    return word


def _folded(character: str) -> str:
    """Unicode's simple case folding, which RE2 has too. Unlike `casefold`, it keeps ß apart from ss."""
    return next((form for form in (character.casefold(), character.lower()) if len(form) == 1), character)


def harmless_to_ignore(words: Collection[str], differences: Iterable[str]) -> list[str]:
    """Those of the `differences` that keep no two of these words apart."""
    ignored: list[str] = []
    for difference in differences:
        if len({key(word, [*ignored, difference]) for word in words}) == len(words):
            ignored.append(difference)
    return ignored


def pattern(word: str, ignored: Collection[str]) -> str:
    """For RE2: the spellings that have the `key` of `word` once they are `canonical`."""
    word = key(word, set(ignored) - {CASE})
    if number := _DECIMAL.fullmatch(word):
        return _number_pattern(number, ignored)
    if CASE not in ignored:
        return "".join(map(_character_pattern, word))
    parts = ["".join(map(_character_pattern, part)) for part in word.split()]
    return f"(?i:{f'{SPACE}+'.join(parts)})"


def _number_pattern(number: re.Match[str], ignored: Collection[str]) -> str:
    sign, whole, fraction = number.groups()
    is_whole = "." not in number[0]
    endings = [r"[.,](?:0|00|0{4,})"] if POINT_ZERO in ignored and is_whole else []
    if ZEROS not in ignored:
        digits = re.escape(number[0])
    elif fraction:
        digits = rf"{sign}0*{whole}\.{fraction}0*"
    else:
        digits = f"{sign}0*{whole}"
        endings.append(r"\.0*")
    return f"{digits}(?:{'|'.join(endings)})?" if endings else digits


def _character_pattern(character: str) -> str:
    """The ways to write one character of a `canonical` word."""
    if character.isascii() and character.isalnum():
        return character
    forms = {character, *{" ": ["\u00a0"], "\n": ["\r\n"]}.get(character, [])}
    base, *accents = list(unicodedata.normalize("NFD", character))
    for marks in (accents, accents[::-1]):
        # With two accents, as in Vietnamese, either one may be joined to the letter.
        spellings = [
            base + "".join(marks),
            unicodedata.normalize("NFC", base + "".join(marks[:1])) + "".join(marks[1:]),
        ]
        forms.update(spelling for spelling in spellings if canonical(spelling) == character)
    escaped = ["".join(rf"\x{{{ord(part):x}}}" for part in form) for form in sorted(forms)]
    return escaped[0] if len(escaped) == 1 else f"(?:{'|'.join(escaped)})"
