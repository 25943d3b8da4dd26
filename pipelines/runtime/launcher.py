"""The run launcher of a home's instance."""

import dagster as dg


class Launcher(dg.DefaultRunLauncher):
    """Terminate also succeeds for a command-line run, which this launcher did not start."""

    def terminate(self, run_id: str) -> bool:
        # This marks the run as canceling, and the run polls its status: see `TerminableCompute`.
        super().terminate(run_id)  # type: ignore[no-untyped-call]
        return True
