"""Writes the check results to a text file that is safe to publish."""

import getpass
import re
from contextlib import suppress
from pathlib import Path

from viewer.doctor.findings import CheckResult
from viewer.io.outputs import Outputs
from viewer.windows import get_ascii_path

_INCOMPLETE_SUMMARY = "The doctor stopped here: the next check crashed, hung or was interrupted."


class Report:
    """Saved after each result, so that the file shows during which check a driver crashed."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path = path
        self._outputs = Outputs([path], overwrite=overwrite)
        self._text = ""

    def add_result(self, result: CheckResult) -> None:
        self._text += f"{result}\n"
        self.write_summary(_INCOMPLETE_SUMMARY)

    def write_summary(self, summary: str) -> None:
        self._outputs.write_file(
            self._path, anonymise_text(f"{self._text}\n{summary}\n").encode(errors="backslashreplace")
        )


def anonymise_text(text: str) -> str:
    """Removes the home directory and the user name from `text`, in any case and with any path separator."""
    home_paths = {Path.home(), Path.home().resolve(), Path(get_ascii_path(str(Path.home())))}
    user_names = {home.name for home in home_paths}
    with suppress(OSError, KeyError, ImportError):  # an account need not have a name
        user_names.add(getpass.getuser())
    for home in sorted((str(home) for home in home_paths if home.name), key=len, reverse=True):
        text = re.sub(r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", home))) + r"(?!\w)", "~", text, flags=re.I)
    # A non-ASCII name that a library has decoded wrongly is still recognisable.
    text = re.sub(r"""([\\/](?:Users|home)[\\/]+)[^\\/\n"']+""", r"\1USER", text, flags=re.I)
    for name in sorted(filter(None, user_names), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "USER", text, flags=re.I)
    return text
