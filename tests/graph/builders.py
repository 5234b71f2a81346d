"""Short ways to define executors and workflows, and to see them refused."""

import pytest

from flowq import FunctionExecutor, InvalidWorkflow, WorkflowBuilder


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
