"""A home's definitions, alone and in a user's project."""

import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import dagster as dg
import pandas as pd
import pytest

from tastemap.errors import TastemapError
from tastemap.methods.registry import list_default_methods
from tastemap.pipelines import build_definitions

ROOT = Path(__file__).parents[2]


def load_specs(home, **options):
    definitions = build_definitions(home, **options)
    dg.Definitions.validate_loadable(definitions)
    return {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}


def test_empty_home_offers_the_demo_and_is_not_created(tmp_path):
    specs = load_specs(tmp_path / "home")
    assert {f"embeddings/{name}" for name in list_default_methods()} < set(specs)
    assert {"demo/(all)", "demo/Drama"} < set(specs["metrics"].partitions_def.get_partition_keys())
    assert specs["recommendations"].partitions_def is None
    assert all(spec.description for spec in specs.values())
    assert not list(tmp_path.iterdir())


def test_loading_reads_no_source(tmp_path, source):
    settings = f"[datasets.a]\nsource = '{source}'\n[datasets.b]\nsource = 'x'\ngenres = ['War']\n"
    (tmp_path / "tastemap.toml").write_text(settings)
    keys = load_specs(tmp_path)["metrics"].partitions_def.get_partition_keys()
    assert keys == ["a/(all)", "b/(all)", "b/War"]  # the source of `a` has genres


def test_tables_have_schemas_and_recommendations_a_freshness_policy(tmp_path):
    specs = load_specs(tmp_path, freshness_hours=12)
    for name in ("ratings", "embeddings/svd", "leaderboard", "recommendations"):
        columns = specs[name].metadata["dagster/column_schema"].columns
        assert columns[0].name == "dataset"
        assert all(column.description for column in columns)
    types = {c.name: c.type for c in specs["neighbors"].metadata["dagster/column_schema"].columns}
    assert (types["user_id"], types["rank"]) == ("VARCHAR", "INTEGER")
    assert specs["recommendations"].freshness_policy.fail_window.to_timedelta() == timedelta(0.5)


def test_two_homes_merge(tmp_path):
    both = (build_definitions(tmp_path, key_prefix=prefix) for prefix in ("a", "b/c"))
    merged = dg.Definitions.merge(*both)
    dg.Definitions.validate_loadable(merged)
    assert {"a_study", "b_c_study"} < {job.name for job in merged.jobs}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upstream": {"dmeo": "export"}}, "Unknown data set 'dmeo'"),
        ({"rerun_on_upstream": True}, "needs upstream"),
        ({"freshness_hours": 0}, "at least 1"),
    ],
)
def test_invalid_arguments_are_refused(tmp_path, options, message):
    with pytest.raises(TastemapError, match=message):
        build_definitions(tmp_path, **options)


@pytest.mark.slow
@pytest.mark.extended
def test_documented_project_runs_on_its_own_instance_with_a_process_per_step(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/dagster.md").read_text(), re.S)
    (tmp_path / "project.py").write_text(code)
    (tmp_path / "instance").mkdir()
    with dg.instance_for_test(temp_dir=str(tmp_path / "instance")) as instance:
        instance.add_run(dg.DagsterRun("study", str(uuid4()), status=dg.DagsterRunStatus.STARTED))
        other_runs = instance.get_runs()
        arguments = "-m", "dagster", "job", "execute", "-f", "project.py", "-j", "everything"
        tags = "--tags", '{"dagster/partition": "films/(all)"}'
        command = [sys.executable, *arguments, *tags]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        assert "multiprocess executor" in process.stderr
        assert "did not yield" not in process.stderr
        assert instance.get_runs()[1:] == other_runs
        records = instance.fetch_materializations(dg.AssetKey(["recs", "warehouse"]), 9).records
        assert len(records) == 1
    picks = pd.read_csv(tmp_path / "recs/picks.csv")
    assert len(picks) == picks["user_id"].nunique() > 10
    assert not (tmp_path / "recs/dagster").exists()


def test_source_uses_no_private_module_or_provenance_tag():
    sources = [path.read_text() for path in (ROOT / "pipelines").rglob("*.py")]
    assert sources
    assert not [text for text in sources if re.search(r"(dagster|dg)\._|dagster/input_", text)]
