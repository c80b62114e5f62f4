"""The base class of every object that holds a GL, XR or CUDA handle."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Any, Self, TypeVar

T = TypeVar("T")


class _CloseOnInitFailure(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        scope: Any = object.__new__(cls)  # type: ignore[arg-type]
        try:
            scope.__init__(*arguments, **keywords)
        except BaseException:
            scope._stack.close()
            raise
        return scope


class ResourceScope(metaclass=_CloseOnInitFailure):
    """A context manager that releases its resources in reverse order: on `close`, or if `__init__` raises."""

    @cached_property
    def _stack(self) -> ExitStack:
        return ExitStack()

    def own(self, resource: AbstractContextManager[T]) -> T:
        return self._stack.enter_context(resource)

    def on_close(self, release: Callable[..., object], *arguments: Any) -> None:
        self._stack.callback(release, *arguments)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
