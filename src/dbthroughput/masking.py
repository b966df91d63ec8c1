"""Makes text safe to show. People post it in CI, so passwords, tokens and signatures are hidden."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

MASK = "***"

# A secret's name is a series of words, the last of which gives it away.
_SECRET_NAME = re.compile(
    r".*(secret|passw(or)?d|passphrase).*"
    r"|(.*_)?(pass|pwd|pat|sas|jwt|sig|signature|auth|authorization|bearer|cookie|credentials?)"
    r"|(?!(.*_)?(pad|[be]os|unk|cls|sep|mask)_token).*token"
    r"|.*(api|access|private|account|auth|license|encryption|sas|wandb)_?key(_id)?"
)
_SHORTEST_KEY = 16  # a shorter value of a bare `key` is more likely the name of a field
_SHORTEST_TO_SEEK = 6  # a shorter secret would match ordinary text
_URL = re.compile(r"(?<=[A-Za-z0-9])://[^\s\"<>]+")
_USER = re.compile(r"(?<=://)([^/:@]*:)?([^/]*)(?=@)")
_QUERY_VALUE = re.compile(r"([?&#][^=&?]+=)([^&]*?)(?=&|[',.:;)]*$)")
_NAME = re.compile(r"(?<![\w./-])(')?([\w.-]{1,100})=")
_AFTER_A_FLAG = re.compile(
    r"""(?<![^\s'"])(--?([\w.-]{1,100}) +)('[^']*'|"[^"]*"|[^\s'"-][^\s'"]*)"""
)
_SETTING = re.compile(r"""(?<!\S)-*([\w.-]{1,100})=([^\s'"]+)""")
_IN_JSON = re.compile(r"""(["']([\w.-]{1,100})["']: ?["'])([^"']*)""")
_IN_A_HEADER = re.compile(r"(?<=Bearer )[\w.~+/=-]+")
_QUOTED_VALUE, _BARE_VALUE = re.compile(r"[^']*"), re.compile(r"'[^']*'|[^\s&;'\"]*")

_known: set[str] = set()


def remember_secrets(path: str, *settings: Mapping[str, str]) -> None:
    """From now on they are masked even where they stand alone, as in a user's exception."""
    found = [text for each in settings for name, text in each.items() if _is_secret(name, text)]
    for text in [path, *(text for each in settings for text in each.values())]:
        found += _IN_A_HEADER.findall(text)
        settings_in_it = [x[1:] for x in _AFTER_A_FLAG.findall(text)] + _SETTING.findall(text)
        found += [x.strip("'\"") for name, x in settings_in_it if _is_flag_secret(name, x)]
        found += [x for _, name, x in _IN_JSON.findall(text) if _is_secret(name, x)]
        for url in _URL.findall(text):
            found += [password for _, password in _USER.findall(url)]
            found += [x for name, x in _QUERY_VALUE.findall(url) if _is_secret(name[1:-1], x)]
    _known.update(text for text in found if len(text) >= _SHORTEST_TO_SEEK)


def masked(text: str) -> str:
    if "://" in text:
        text = _URL.sub(_masked_url, text)
    if "=" in text:
        text = _masked_assignments(text)
    if "-" in text:
        text = _AFTER_A_FLAG.sub(
            lambda x: x[1] + (MASK if _is_flag_secret(x[2], x[3]) else x[3]), text
        )
    if ":" in text:
        text = _IN_JSON.sub(lambda x: x[1] + (MASK if _is_secret(x[2], x[3]) else x[3]), text)
    text = _IN_A_HEADER.sub(MASK, text)
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def masked_words(words: Iterable[str]) -> Iterator[str]:
    """A command gives a secret as NAME=VALUE, or as the word after its flag."""
    for before, word in pairwise(["", *words]):
        name, equals, value = word.partition("=")
        if re.fullmatch(r"--?[\w.-]+", before) and _is_flag_secret(before.lstrip("-"), word):
            yield MASK
        elif equals and re.fullmatch(r"\+*[\w.-]+", name) and _is_secret(name.lstrip("+-"), value):
            yield f"{name}={MASK}"
        else:
            yield masked(word)


def _is_flag_secret(name: str, value: str) -> bool:
    return not value.startswith("-") and MASK not in value and _is_secret(name, value)


def masked_setting(name: str, value: str) -> str:
    return MASK if _is_secret(name, value) else masked(value)


def _is_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).lower()
    if words.endswith("key") and len(value) >= _SHORTEST_KEY:
        return True
    return bool(_SECRET_NAME.fullmatch(words)) and value.lower() not in (
        "",
        "true",
        "false",
        "none",
    )


def _masked_url(match: re.Match[str]) -> str:
    """Any value of a query may be a signature, whatever its name."""
    url = _USER.sub(lambda user: f"{user[1] or ''}{MASK}", match[0], count=1)
    return _QUERY_VALUE.sub(rf"\1{MASK}", url)


def _masked_assignments(text: str) -> str:
    pieces: list[str] = []
    done = 0
    for name in _NAME.finditer(text):
        value = (_QUOTED_VALUE if name[1] else _BARE_VALUE).match(text, name.end())
        if (
            name.start() >= done
            and value
            and MASK not in value[0]
            and _is_secret(name[2], value[0])
        ):
            pieces += text[done : name.end()], MASK
            done = value.end()
    return "".join(pieces) + text[done:]


def printable(text: str) -> str:
    """Writes control characters and undecodable bytes as escapes, and masks secrets."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in masked(text))
