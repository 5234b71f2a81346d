from tests.support.collector import Collector
from tests.telemetry.scripts import run_script

FAIL = """
def fail(logger, secret, **extra):
    try:
        raise ValueError(secret)
    except ValueError:
        logging.getLogger(logger).exception("A step failed", extra=extra)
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
import warnings
from opentelemetry import _logs
from opentelemetry.sdk._logs import LoggerProvider, LoggingHandler
from opentelemetry.sdk._logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor
own = LoggerProvider()
own.add_log_record_processor(SimpleLogRecordProcessor(ConsoleLogRecordExporter()))
_logs.set_logger_provider(own)
with warnings.catch_warnings(action="ignore"):
    logging.root.addHandler(LoggingHandler())
ensure_telemetry()
fail("flowq.engine", "canary", flowq_sensitive=False)
"""
    exported = run_script(FAIL + code).stdout
    assert '"exception.type": "ValueError"' in exported
    assert "canary" not in exported
