"""Times the tokens of a request as they pass through an iterator."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

from inferometer._native import Request, request

T = TypeVar("T")


class _Tap(Generic[T]):
    def __init__(
        self,
        request: Request,
        tokens: Any,  # noqa: ANN401
        count: Callable[[T], int] | None,
    ) -> None:
        self._request = request
        self._tokens = tokens
        self._count = count

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        # A framework that found the source's special methods here would bypass the counting.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._tokens, name)

    def _counted(self, item: T) -> T:
        self._request.token(1 if self._count is None else self._count(item))
        return item

    def _end(self, exception: BaseException) -> None:
        self._request.__exit__(type(exception), exception, None)


class Stream(_Tap[T]):
    """An iterator that counts its items as a request's tokens. It has its source's attributes."""

    @cached_property
    def _iterator(self) -> Any:  # noqa: ANN401
        return iter(self._tokens)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        return self._pass_on(lambda: next(self._iterator))

    def send(self, value: object) -> T:
        """Resumes the generator with a value."""
        send = self._iterator.send
        return self._pass_on(lambda: send(value))

    def throw(self, *exception: object) -> T:
        """Raises an exception in the generator."""
        throw = getattr(self._iterator, "throw", _raise)
        return self._pass_on(lambda: throw(*exception))

    def close(self) -> None:
        """Cancels the request unless it has ended, and closes the source if it can be closed."""
        self._end(GeneratorExit())
        for close in _methods("close", vars(self).get("_iterator"), self._tokens):
            close()

    def _pass_on(self, resume: Callable[[], T]) -> T:
        try:
            return self._counted(resume())
        except BaseException as exception:
            self._end(exception)
            raise


class AsyncStream(_Tap[T]):
    """A `Stream` for `async for`."""

    @cached_property
    def _async_iterator(self) -> Any:  # noqa: ANN401
        return aiter(self._tokens)

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        return await self._await(lambda: anext(self._async_iterator))

    async def asend(self, value: object) -> T:
        """Resumes the generator with a value."""
        asend = self._async_iterator.asend
        return await self._await(lambda: asend(value))

    async def athrow(self, *exception: object) -> T:
        """Raises an exception in the generator."""
        athrow = getattr(self._async_iterator, "athrow", _raise)
        return await self._await(lambda: athrow(*exception))

    async def aclose(self) -> None:
        """Cancels the request unless it has ended, and closes the source if it can be closed."""
        self._end(GeneratorExit())
        for aclose in _methods("aclose", vars(self).get("_async_iterator"), self._tokens):
            await aclose()

    async def _await(self, resume: Callable[[], Awaitable[T]]) -> T:
        try:
            return self._counted(await resume())
        except BaseException as exception:
            self._end(exception)
            raise


class _EitherStream(Stream[T], AsyncStream[T]):
    pass


def _raise(*exception: Any) -> Any:  # noqa: ANN401
    """What `yield from` does in place of `throw`, with an iterator that has none."""
    raise next((part for part in exception if isinstance(part, BaseException)), exception[0])


def _methods(name: str, iterator: object, source: object) -> list[Callable[[], Any]]:
    owners = [source] if iterator is source else [iterator, source]
    return [getattr(owner, name) for owner in owners if hasattr(owner, name)]


def _kind_for(tokens: object, count: object) -> type[_Tap[Any]]:
    if count is not None and not callable(count):
        raise TypeError(f"count must be a function of an item, such as len, not {count!r}")
    if isinstance(tokens, AsyncIterable):
        return _EitherStream if isinstance(tokens, Iterable) else AsyncStream
    if isinstance(tokens, Iterable) or hasattr(tokens, "__getitem__"):
        return Stream
    hint = "; call it first" if callable(tokens) else ""
    hint = "; await it first" if isinstance(tokens, Awaitable) else hint
    raise TypeError(f"expected a sync or async iterable, not {type(tokens).__name__}{hint}")


def wrap(request: Request, tokens: object, count: Callable[[Any], int] | None) -> object:
    return _kind_for(tokens, count)(request, tokens, count)


@overload
def stream(
    tokens: AsyncIterable[T],
    operation: str | None = None,
    provider: str | None = None,
    *,
    input_tokens: int | None = None,
    count: Callable[[T], int] | None = None,
) -> AsyncStream[T]: ...
@overload
def stream(
    tokens: Iterable[T],
    operation: str | None = None,
    provider: str | None = None,
    *,
    input_tokens: int | None = None,
    count: Callable[[T], int] | None = None,
) -> Stream[T]: ...
def stream(
    tokens: AsyncIterable[T] | Iterable[T],
    operation: str | None = None,
    provider: str | None = None,
    *,
    input_tokens: int | None = None,
    count: Callable[[T], int] | None = None,
) -> object:
    """Starts a request now, and counts each item that passes as a token, or as `count(item)`.

    The request finishes with the items, and fails if they raise. If the stream is closed, cancelled
    or dropped first, it is cancelled.
    """
    kind = _kind_for(tokens, count)
    return kind(request(operation, provider, input_tokens=input_tokens), tokens, count)
