"""Logging, error reporting and exit status for every command."""

import io
import logging
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from viewer.core.directories import get_log_directory
from viewer.core.errors import UserError
from viewer.windows import require_redistributable

log = logging.getLogger(__name__)

Command = Callable[[Namespace], int | None]
INTERRUPTED_STATUS = 130
LOG_BYTES = 2 << 20  # hundreds of runs; a larger log is rotated to NAME.log.1
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def run_command(parser: ArgumentParser, command: Command, argv: Sequence[str] | None, check: bool = True) -> int:
    """Parses `argv`, runs `command` and returns the exit status.

    With `check`, it first requires the Visual C++ redistributable. Debug lines go to the log file.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would write a redirected one in its own code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser.add_argument("--verbose", action="store_true", help="show debug messages and tracebacks")
    arguments = parser.parse_args(argv)
    log_file = get_log_directory() / f"{parser.prog}.log"
    handlers = _create_handlers(log_file, arguments.verbose)
    loggers = [logging.getLogger(package) for package in ("viewer", "train")]
    for logger in loggers:
        logger.setLevel(logging.DEBUG)
        logger.handlers = handlers
    log_hint = f" (log: {log_file})" if len(handlers) > 1 else ""
    try:
        log.debug("%s %s on %s, Python %s", parser.prog, vars(arguments), sys.platform, sys.version)
        if check:
            require_redistributable()
        return command(arguments) or 0
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    except Exception as error:
        log.debug("The command failed", exc_info=True)
        is_expected = isinstance(error, UserError | OSError)
        log.error("%s%s", error if is_expected else f"Unexpected {type(error).__name__}: {error}", log_hint)
        return 1
    finally:
        for logger in loggers:
            logger.handlers = []
        for handler in handlers:
            with suppress(OSError):
                handler.close()


class _DuplicateFilter(logging.Filter):
    """Passes each distinct message once, since a benchmark starts many viewers."""

    def __init__(self) -> None:
        super().__init__()
        self._seen_messages: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._seen_messages
        self._seen_messages.add(record.getMessage())
        return is_new


def suppress_repeated_messages() -> None:
    for handler in logging.getLogger("viewer").handlers:
        handler.addFilter(_DuplicateFilter())


class _EscapingFormatter(logging.Formatter):
    """Escapes control codes, which a terminal would interpret. Names in a user's files may contain them."""

    def format(self, record: logging.LogRecord) -> str:
        return _CONTROL_CODES.sub(lambda code: repr(code[0])[1:-1], super().format(record).replace("\r\n", "\n"))


class _LogFileHandler(RotatingFileHandler):
    """Appends to the log, since the run that a user needs to look up is often not the last."""

    def doRollover(self) -> None:
        with suppress(OSError):  # Windows will not rename a log that another run holds open
            super().doRollover()

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):  # a full disk must not disturb the run
            super().handleError(record)


class _BackgroundConsoleHandler(logging.StreamHandler):
    """Writes on its own thread: after a click in a Windows console, every write blocks until the selection ends.

    It remains a StreamHandler, since tqdm replaces those while it shows a progress bar.
    """

    def __init__(self) -> None:
        super().__init__()
        self._writer = ThreadPoolExecutor(1, "stylevr-console")

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(RuntimeError):  # a worker logs after `close`
            self._writer.submit(print, self.format(record), file=self.stream, flush=True)

    def flush(self) -> None:
        """Waits until every message so far is written."""
        with suppress(RuntimeError):
            self._writer.submit(self.stream.flush).exception()

    def close(self) -> None:
        self._writer.shutdown()
        super().close()


def flush_console() -> None:
    """Call this before printing a result that must follow the messages so far."""
    for handler in logging.getLogger("viewer").handlers:
        handler.flush()


def _create_handlers(log_file: Path, verbose: bool) -> list[logging.Handler]:
    console = _BackgroundConsoleHandler()
    console.setLevel(logging.DEBUG if verbose else logging.INFO)
    console.setFormatter(_EscapingFormatter())
    try:
        log_file.parent.mkdir(parents=True, exist_ok=True)
        file_handler = _LogFileHandler(
            log_file, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8", errors="backslashreplace"
        )
    except OSError:  # a read-only home directory must not prevent the run
        return [console]
    file_handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s %(message)s"))
    return [console, file_handler]
