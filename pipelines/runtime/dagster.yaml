telemetry:
  enabled: false
nux:
  enabled: false
# Runs wait for each other on file locks, which a killed run frees. Its place in a queue would stay.
run_coordinator:
  module: dagster.core.run_coordinator
  class: DefaultRunCoordinator
run_launcher:
  module: tastemap.pipelines.runtime.launcher
  class: Launcher
# Capturing output would hide the command line's progress. The UI's event log is unaffected.
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
retention:
  schedule:
    purge_after_days: 30
  sensor:
    purge_after_days: 7
