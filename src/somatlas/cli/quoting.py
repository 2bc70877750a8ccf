"""Words of a command line that sh, cmd.exe and PowerShell read alike, as a page is passed on to users of all three."""

import os
import re
import shlex
from subprocess import list2cmdline

_PLAIN = re.compile(r"[\w+=:,./-][\w+=:,./@-]*")
_ACTIVE_IN_DOUBLE_QUOTES = re.compile(r'["\\`!$]')


def quote_word(word: str) -> str:
    """Quote a word if it needs that. One that no spelling carries through every shell gets this system's."""
    if _PLAIN.fullmatch(word):
        return word
    if not _ACTIVE_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'  # cmd.exe has no other quotes
    if os.name != "nt":
        return shlex.quote(word)
    # The blank makes it quote the word. After \" cmd.exe would take the rest for unquoted, which "" avoids.
    return '"' + list2cmdline([" " + word])[2:-1].replace('\\"', '""') + '"'
