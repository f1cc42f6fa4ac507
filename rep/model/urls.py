"""Masks the credentials in URLs, to keep them out of logs and failure reasons."""

import re

# The second form has a password with a bare slash, which is told from a port by its letters.
_USER_INFO = re.compile(r"""://(?:[^/\s]*@|[\w.%+-]{1,256}:(?!\d*[/?#])[^\s"'@]{1,512}@)""")
# A signed URL carries its credential in the query. An image's `?platform=` is no secret.
_QUERY = re.compile(r"""(://[^\s?"']{0,2048})\?(?!platform=linux/[\w/.]+(?:#|$))[^\s"']+""")


def without_credentials(text: str) -> str:
    """Masks the user, password and query of every URL in `text`."""
    if "://" not in text:
        return text
    return _QUERY.sub(r"\1?REDACTED", _USER_INFO.sub("://REDACTED@", text))
