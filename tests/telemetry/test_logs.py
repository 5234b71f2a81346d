from tests.agents.calls import model_env
from tests.agents.model_server import ModelServer, Reply
from tests.support.collector import Collector
from tests.telemetry.scripts import run_script

FAIL = """
def fail(logger, secret, **extra):
    try:
        raise ValueError(secret)
    except ValueError:
        logging.getLogger(logger).exception("A step failed", extra=extra)
"""
DRIVER = """
import logging
logging.getLogger("driver").info("connected")
logging.getLogger("driver").debug("canary query")
logging.getLogger("any.other.name").log(5, "canary packet")
logging.debug("canary on the root logger")
"""
INSTALLED_SHOP = """
import logging, flowq
only = flowq.FunctionExecutor(lambda text: text, id="only", input=str)
flowq.WorkflowBuilder(name="shop", start_executor=only).build()
logging.getLogger(__name__).debug("from an installed program")
"""


def test_exception_text_is_exported_only_when_sensitive_and_always_printed():
    code = """
ensure_telemetry()
logging.basicConfig()  # Still has its effect.
ensure_telemetry()
fail("flowq.engine", "canary-1", flowq_sensitive=False)
fail("shop", "canary-2", order=7)
logging.getLogger("celery.app.trace").error("Task raised %r", "canary-3")
fail("flowq.engine", "wanted", flowq_sensitive=True)
"""
    with Collector() as collector:
        done = run_script(FAIL + code, collector.env())

    assert b"canary" not in collector.raw
    assert [log.attributes["exception.type"] for log in collector.logs] == ["ValueError"] * 3
    _, sensitive, users = sorted(collector.logs, key=lambda log: log.scope)
    assert users.attributes["order"] == 7
    assert sensitive.attributes["exception.message"] == "wanted"
    assert "in fail" in sensitive.attributes["exception.stacktrace"]
    assert "ERROR:flowq.engine:A step failed\nTraceback" in done.stderr
    assert "ValueError: canary-1" in done.stderr


def test_a_programs_own_log_export_does_not_get_a_steps_exception_text():
    code = """
from flowq.telemetry import installed, private
sdk, export = map(private.logs_module, ["opentelemetry.sdk.logs", "opentelemetry.sdk.logs.export"])
own = sdk.LoggerProvider()
own.add_log_record_processor(export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter()))
installed.logs.set_logger_provider(own)

class Exporting(logging.Handler):
    def emit(self, record):
        own.get_logger(record.name).emit(
            body=record.getMessage(),
            attributes={name: str(value) for name, value in vars(record).items() if "." in name},
            exception=record.exc_info and record.exc_info[1],
        )

logging.root.addHandler(Exporting())
ensure_telemetry()
fail("flowq.engine", "canary", flowq_sensitive=False)
"""
    exported = run_script(FAIL + code).stdout
    assert '"exception.type": "ValueError"' in exported
    assert "canary" not in exported


def test_no_librarys_debug_record_is_exported_and_the_programs_own_are(collector, folder):
    for package in ("driver", "installed_shop"):
        (folder / f"{package}-1.0.dist-info").mkdir()
    (folder / "driver.py").write_text(DRIVER)
    (folder / "installed_shop.py").write_text(INSTALLED_SHOP)
    code = """
        logging.basicConfig(level=1)
        import asyncio, installed_shop, driver
        from flowq.agents import OpenAIChatClient
        asyncio.run(OpenAIChatClient().get_response("canary prompt"))
        logging.getLogger("shop").debug("from a script")
    """
    with ModelServer() as server:
        server.script(Reply("canary reply"))
        env = collector.env() | model_env(server.url) | {"PYTHONPATH": str(folder)}
        printed = run_script(code, env).stderr

    assert "DEBUG:openai" in printed
    assert b"canary" not in collector.raw
    assert [log.body for log in collector.logs if log.severity in ("DEBUG", "TRACE")] == [
        "from an installed program",
        "from a script",
    ]
    assert "connected" in [log.body for log in collector.logs]
