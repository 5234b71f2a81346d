"""A process that imports this has Logfire's providers, which export to the OTLP endpoint."""

import logfire

logfire.configure(send_to_logfire=False, console=False)
