"""The result of one `stylevr-doctor` check."""

from typing import NamedTuple


class CheckResult(NamedTuple):
    topic: str
    passed: bool
    text: str  # for a failure, the cause followed by the fix

    def __str__(self) -> str:
        prefix = f"{'ok' if self.passed else 'FAIL':<6}{self.topic:<14} "
        return prefix + self.text.replace("\n", "\n" + " " * len(prefix))
