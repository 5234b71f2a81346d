"""Short ways to define executors and workflows, and to see them refused."""

import pytest

from flowq import Executor, FunctionExecutor, InvalidWorkflow, WorkflowBuilder, handler


def takes(id, message, returns=None, **options):
    def function(given):
        pass

    function.__annotations__ = {"given": message, "return": returns}
    return FunctionExecutor(function, id, **options)


def starting(first, **options):
    return WorkflowBuilder(start_executor=first, **options)


def refused(builder, pattern):
    with pytest.raises(InvalidWorkflow, match=pattern):
        builder.build()


def handling(*types):
    """An executor with one handler for each type, which returns its place among them."""

    def handler_of(declared, place):
        def handle(self, message):
            return place

        handle.__annotations__ = {"message": declared}
        return handler(handle)

    methods = {f"on_{n}": handler_of(each, n) for n, each in enumerate(types)}
    return type("Handling", (Executor,), methods)("handling")
