"""Hiding the credentials in a stream's URL, since results, messages and file names end up in logs."""

import re

# Cameras name their credentials in countless ways, so only these values are shown.
_HARMLESS_KEYS = frozenset(
    "action cam camera channel chn fps height profile resolution stream subtype videocodec width".split()
)


def without_secrets(text: str) -> str:
    """`text`, with `***` for the password, the token and the parameters of each URL in it."""
    return re.sub(r"(?<!\w)(\w{2,}://)(\S*[^\s:,])", lambda url: url[1] + _hide(url[2]), text)


def _hide(address: str) -> str:
    # People type passwords as they are, with any of / ? # @ in them.
    if not re.match(r"[^:@/?]*(:\d+)?[/?]", address) and "@" in address:
        login, _, address = address.rpartition("@")
        user, colon, _ = login.partition(":")
        return f"{user + colon if colon else ''}***@{_hide_parameters(address)}"
    return _hide_parameters(address)


def _hide_parameters(address: str) -> str:
    """Some cameras have them in the path. A query that is only a value is a token."""

    def hide(parameter: re.Match[str]) -> str:
        key, value = parameter.groups()
        return parameter[0] if key.lower() in _HARMLESS_KEYS and "=" not in value else f"{key}=***"

    return re.sub(r"(?<=[?&])[^=&]+(?=&|$)", "***", re.sub(r"(?<![\w.%-])([\w.%-]*)=([^&]*)", hide, address))
