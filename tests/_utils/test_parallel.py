"""Invalidation of cached Numba kernels."""

import subprocess
import sys

import pytest

HEADER = "from tastemap._utils.parallel import kernel\n"
MODULES = {
    "constants": "OFFSET = 1",
    "inner": "from constants import OFFSET\n@kernel\ndef inner(x): return x + OFFSET",
    "middle": "from inner import inner\n@kernel\ndef middle(x): return inner(x)",
    "unrelated": "def describe(): return 1",
    "main": (
        "from middle import middle\nfrom unrelated import describe\n"
        "@kernel\ndef outer(x): return middle(x)\n"
        "print(outer(10), len(outer.stats.cache_hits))"
    ),
}


@pytest.mark.slow
def test_kernel_is_recompiled_only_when_a_dependency_changes(tmp_path):
    def run_after_edit(module, old, new):
        (tmp_path / f"{module}.py").write_text(HEADER + MODULES[module].replace(old, new))
        output = subprocess.check_output([sys.executable, "-B", tmp_path / "main.py"], text=True)
        result, cache_hits = map(int, output.split())
        return result, bool(cache_hits)

    for module, source in MODULES.items():
        (tmp_path / f"{module}.py").write_text(HEADER + source)
    assert run_after_edit("main", "", "") == (11, False)
    assert run_after_edit("unrelated", "1", "2") == (11, True)
    assert run_after_edit("constants", "1", "2") == (12, False)
    assert run_after_edit("inner", "+", "*") == (20, False)
