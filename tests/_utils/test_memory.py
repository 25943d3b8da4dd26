"""The memory estimates, under a real cap on the address space."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a cap that the system enforces")
LIMITED_SCRIPT = """
import resource, psutil, tastemap
from tastemap.errors import CannotFit
from tastemap.methods.registry import get_method_spec
from tastemap.ratings.synthetic import generate

small = generate(n_users=200, n_items=100, n_ratings=4_000)
large = generate(n_users=6_000, n_items=4_000, n_ratings=120_000)
tastemap.fit("ease", small), get_method_spec("isomap").load()
cap = psutil.Process().memory_info().vms + 300_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name, ratings in [("ease", large), ("isomap", large), ("ease", small)]:
    try:
        print(tastemap.fit(name, ratings).name, "fitted")
    except CannotFit as error:
        print(error)
"""


@linux
def test_method_that_exceeds_the_limit_fails_before_fitting(monkeypatch):
    monkeypatch.delenv("TASTEMAP_MEMORY_GB", raising=False)
    process = subprocess.run([sys.executable, "-c", LIMITED_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    *errors, fitted = process.stdout.splitlines()
    assert [line.partition(" would need about ")[0] for line in errors] == ["ease", "isomap"]
    assert all("TASTEMAP_MEMORY_GB" in line for line in errors)
    assert fitted == "ease fitted"


@linux
def test_run_finishes_under_an_address_space_limit(shell):
    import resource

    def limit_address_space():
        resource.setrlimit(resource.RLIMIT_AS, (16 * 10**9, 16 * 10**9))

    command = "run demo:2000 --methods bias --genres none --folds 1"
    assert shell.start_process(*command.split(), preexec_fn=limit_address_space).wait() == 0
    assert "vegaEmbed" in (shell.home / "report.html").read_text()
