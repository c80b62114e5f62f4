"""Searches for a headset on a background thread: creating or destroying an instance can take seconds, or hang."""

import queue
import threading

from viewer.core.errors import UserError
from viewer.core.resource_scope import ResourceScope
from viewer.display.openxr.installed import find_active_runtime
from viewer.display.openxr.runtime import HeadsetNotFound, Runtime, System

RETRY_INTERVAL_S = 1.0
_QUERIES_PER_INSTANCE = 15  # then the instance is recreated, in case the runtime detects headsets only at start-up
_JOIN_TIMEOUT_S = 3.0  # SteamVR on Linux can hang indefinitely in xrDestroyInstance


class HeadsetSearch(ResourceScope):
    """Finds a headset, keeps its runtime open until `release_system`, and then searches again."""

    def __init__(self) -> None:
        self._results: queue.SimpleQueue[System | Exception] = queue.SimpleQueue()
        self._retry_delays: queue.SimpleQueue[float] = queue.SimpleQueue()
        self._stop_requested = threading.Event()
        thread = threading.Thread(target=self._run_search, name="headset search", daemon=True)
        thread.start()
        self.on_close(thread.join, _JOIN_TIMEOUT_S)
        self.on_close(self.release_system, 0)
        self.on_close(self._stop_requested.set)

    def poll_system(self, timeout_s: float = 0.0) -> System | None:
        """Returns a headset, or None if there is no result within `timeout_s`. Raises each failed attempt's error."""
        try:
            result = self._results.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(result, Exception):
            raise result
        return result

    def release_system(self, retry_delay_s: float) -> None:
        """Call after the headset's session is closed. The search resumes after `retry_delay_s`."""
        self._retry_delays.put(retry_delay_s)

    def _run_search(self) -> None:
        try:
            while not self._stop_requested.wait(self._query_runtime()):
                while (installed := find_active_runtime()) and not installed.is_service_ready():
                    if self._stop_requested.wait(RETRY_INTERVAL_S):
                        return
        except Exception as error:
            self._results.put(error)

    def _query_runtime(self) -> float:
        """Returns the delay in seconds before the next attempt."""
        try:
            with Runtime() as runtime:
                for _ in range(_QUERIES_PER_INSTANCE):
                    try:
                        self._results.put(runtime.find_headset())
                        return self._retry_delays.get()
                    except HeadsetNotFound as error:
                        self._results.put(error)
                    if self._stop_requested.wait(RETRY_INTERVAL_S):
                        break
        except UserError as error:
            self._results.put(error)
        return RETRY_INTERVAL_S
