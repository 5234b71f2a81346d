from flowq.telemetry import variables

# Some of OpenTelemetry's modules raise on import if a variable has a bad value.
variables.remove_bad_ones()
