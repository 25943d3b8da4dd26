"""Container environments: resource quotas and read-only file systems."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tastemap._utils import memory, parallel
from tastemap._utils.blas import cap_blas_threads

V1 = "memory.limit_in_bytes"
V2 = "memory.max"


@pytest.mark.parametrize(
    ("cgroups", "files"),
    [
        ("0::/", {V2: 10**8}),
        ("0::/jobs/mine", {f"jobs/mine/{V2}": "max", f"jobs/{V2}": 10**8}),
        ("5:cpu,cpuacct:/\n4:memory:/docker/abc", {f"memory/{V1}": 10**8}),
        ("4:memory:/job", {f"memory/{V1}": 2**63 - 4096, f"memory/job/{V1}": 10**8}),
    ],
)
def test_cgroup_memory_limit_is_respected(cgroups, files, tmp_path, monkeypatch):
    for name, text in (files | {"cgroups": cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.delenv("TASTEMAP_MEMORY_GB", raising=False)
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "PROCESS_CGROUPS", tmp_path / "cgroups")
    assert memory.get_memory_limit() == 0.8e8


def test_cpu_quota_is_respected(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda cores: 1)
    monkeypatch.setattr(parallel, "_count_cores", parallel._count_cores.__wrapped__)
    with threadpool_limits(2):
        cap_blas_threads(parallel.get_thread_count())
        assert {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        } == {1}


@pytest.mark.slow
def test_kernel_runs_with_no_writable_package_or_home(tmp_path):
    # A file with the directory's name prevents even root from creating it.
    for name in "__pycache__", "home":
        (tmp_path / name).touch()
    (tmp_path / "program.py").write_text(
        "import os, numba\n"
        "from tastemap._utils.parallel import kernel\n"
        "print(kernel(lambda x: x + 1)(1), numba.config.CACHE_DIR, sep='\\n')\n"
        "print(os.stat(numba.config.CACHE_DIR).st_mode)"
    )
    unwritable_home = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    env = os.environ | unwritable_home | {"NUMBA_CACHE_DIR": ""}
    output = subprocess.check_output([sys.executable, tmp_path / "program.py"], env=env, text=True)
    result, cache_directory, mode = output.splitlines()
    assert (result, stat.S_IMODE(int(mode))) == ("2", 0o700)
    assert not Path(cache_directory).exists()
