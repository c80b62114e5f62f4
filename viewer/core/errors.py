"""Exceptions for errors that the user can fix."""

from __future__ import annotations

import difflib
from collections.abc import Collection


class UserError(Exception):
    """The message is one or two lines with the cause and the fix. Commands print it without a traceback."""


def format_key_suggestion(key: str, valid_keys: Collection[str]) -> str:
    """Returns a fix hint for a `key` that is not in `valid_keys`."""
    close_matches = difflib.get_close_matches(key.lower(), valid_keys, 1, 0.75)
    return f'Did you mean "{close_matches[0]}"?' if close_matches else f"Its keys are {', '.join(valid_keys)}."


class UnreadableMediaError(UserError):
    """One image or video cannot be read. Processing of the other files can continue."""
