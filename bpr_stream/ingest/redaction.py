"""A client library's complaint in; the same without the secrets among its options out."""

import re
from collections.abc import Mapping

_SECRET_KEY = re.compile(r"password|secret|key(?!.*location)|jaas|config|token$|user\.info|proxy")


def without_secrets(text: str, options: Mapping[str, str]) -> str:
    for key, value in options.items():
        if value and _SECRET_KEY.search(key):
            text = text.replace(value, "***")
    return text
