"""The code location that Dagster loads, for the home in TASTEMAP_HOME or ./tastemap-results."""

import dagster as dg

from tastemap.pipelines.assembly import build_definitions

# The single step distributes its own tasks, so a subprocess for it would only add start-up time.
defs = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.in_process_executor))
