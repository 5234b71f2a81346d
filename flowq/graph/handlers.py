"""Handlers: functions and methods, and the types that their signatures declare."""

import copy
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Never, overload

from typing_extensions import TypeVar

from flowq.errors import InvalidWorkflow, brief
from flowq.graph.options import checks_options
from flowq.values.types.matching import Matcher, matcher

Function = TypeVar("Function", bound=Callable[..., Any])
Sent = TypeVar("Sent", default=Any)
Yielded = TypeVar("Yielded", default=Any)

MARK = "__flowq_handler__"


class DeclaresTypes(Generic[Sent, Yielded]):
    """The base of the contexts, whose arguments say what a handler sends and yields."""


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    name: str
    takes: tuple[Any, ...]
    """The type of the message, or of the request and the response."""
    sends: Any
    yields: Any
    returns: Any
    is_method: bool
    is_async: bool
    wants_context: bool
    tests: tuple[Matcher, ...]

    def matches(self, arguments: tuple[Any, ...]) -> bool:
        return self.tests[0](arguments[0]) and (len(arguments) == 1 or self.tests[1](arguments[1]))


class Declaration:
    """A handler as it was written. Annotations are read at `build()`, when all names exist."""

    def __init__(
        self,
        function: Callable[..., Any],
        takes: tuple[Any, ...],
        sends: Any,
        yields: Any,
        *,
        is_method: bool,
    ) -> None:
        if not callable(function):
            raise InvalidWorkflow(
                f"{brief(function)} is not a function. To name an executor, write "
                "@executor(id=...)."
            )
        self.function, self.takes, self.sends, self.yields = function, takes, sends, yields
        self.is_method = is_method
        self.name: str = getattr(function, "__qualname__", type(function).__qualname__)
        self._globals = getattr(inspect.unwrap(function), "__globals__", {})
        self._locals = _enclosing_locals(self._globals)

    def wrapped_as(self, function: Callable[..., Any]) -> "Declaration":
        """The same, as the class has it after any decorators above `@handler`."""
        wrapped = copy.copy(self)
        wrapped.function = function
        return wrapped

    def read(self) -> Handler:
        signature = inspect.signature(self.function)
        parameters = list(signature.parameters.values())[self.is_method :]
        positional = [
            p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        inputs, rest = positional[: len(self.takes)], positional[len(self.takes) :]
        context = rest[0] if rest and self._is_context(rest[0]) else None
        unfilled = [
            p
            for p in parameters
            if p not in inputs and p is not context and p.default is p.empty
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        if len(inputs) < len(self.takes) or unfilled:
            wanted = "message" if len(self.takes) == 1 else "request, response"
            raise InvalidWorkflow(
                f"Handler {self.name} takes ({', '.join(p.name for p in parameters)}), but must "
                f"take ({wanted}) or ({wanted}, ctx)."
            )
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise InvalidWorkflow(
                f"Handler {self.name} is a generator. Call ctx.send_message() in place of yield."
            )
        takes = tuple(
            self._resolve(parameter.annotation if given is None else given)
            for parameter, given in zip(inputs, self.takes, strict=True)
        )
        sends, yields = self._context_types(context)
        returns = self._resolve(signature.return_annotation)
        return Handler(
            function=self.function,
            name=self.name,
            takes=takes,
            sends=sends if self.sends is None else self._resolve(self.sends),
            yields=yields if self.yields is None else self._resolve(self.yields),
            returns=Never if returns is type(None) else returns,
            is_method=self.is_method,
            is_async=any(
                inspect.iscoroutinefunction(candidate)
                for candidate in (
                    inspect.unwrap(self.function),
                    self.function,
                    type(self.function).__call__,
                )
            ),
            wants_context=context is not None,
            tests=tuple(map(matcher, takes)),
        )

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        if parameter.annotation is parameter.empty:
            return parameter.default is parameter.empty
        annotation = self._resolve(parameter.annotation)
        cls = typing.get_origin(annotation) or annotation
        return cls is Any or (isinstance(cls, type) and issubclass(cls, DeclaresTypes))

    def _context_types(self, context: inspect.Parameter | None) -> tuple[Any, Any]:
        if context is None:
            return Never, Never
        sends, yields = typing.get_args(self._resolve(context.annotation)) or (Any, Any)
        return sends, yields

    def _resolve(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        if type(annotation) is type:
            return annotation
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        try:
            return typing.get_type_hints(holder, self._globals, self._locals)["it"]
        except (NameError, AttributeError, TypeError, SyntaxError) as error:
            raise InvalidWorkflow(
                f"Handler {self.name} declares the type {annotation!r}, which cannot be read: "
                f"{error}. Import it outside `if TYPE_CHECKING:`, or pass input= and output=."
            ) from None


def _enclosing_locals(module: dict[str, Any]) -> dict[str, Any]:
    """The classes of the functions now running in a module, for postponed annotations."""
    found: dict[str, Any] = {}
    frame: Any = sys._getframe()
    while frame:
        if frame.f_globals is module and frame.f_code.co_name != "<module>":
            for name, value in frame.f_locals.items():
                if isinstance(value, type) or typing.get_origin(value):
                    found.setdefault(name, value)
        frame = frame.f_back
    return found


def _marker(takes: tuple[Any, ...], sends: Any, yields: Any) -> Callable[[Function], Function]:
    def mark(method: Function) -> Function:
        setattr(method, MARK, Declaration(method, takes, sends, yields, is_method=True))
        return method

    return mark


@overload
def handler(method: Function, /) -> Function: ...
@overload
def handler(
    *, input: Any = None, output: Any = None, workflow_output: Any = None
) -> Callable[[Function], Function]: ...
@checks_options
def handler(
    method: Any = None, /, *, input: Any = None, output: Any = None, workflow_output: Any = None
) -> Any:
    """Mark a method of an `Executor` as the handler of one type of message.

    The keywords say what it takes, sends and yields, in place of its annotations.
    """
    mark = _marker((input,), output, workflow_output)
    return mark if method is None else mark(method)


@overload
def response_handler(method: Function, /) -> Function: ...
@overload
def response_handler(
    *, request: Any = None, response: Any = None, output: Any = None, workflow_output: Any = None
) -> Callable[[Function], Function]: ...
@checks_options
def response_handler(
    method: Any = None,
    /,
    *,
    request: Any = None,
    response: Any = None,
    output: Any = None,
    workflow_output: Any = None,
) -> Any:
    """Mark a method `(self, request, response, ctx)` as taking the answers to `request_info`."""
    mark = _marker((request, response), output, workflow_output)
    return mark if method is None else mark(method)
