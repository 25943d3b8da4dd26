"""The verdicts of whole studies, on ratings whose truth is known."""

import shlex

import pytest

from tastemap.assets import embeddings
from tastemap.assets.arrivals import arrival_metrics
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import read_frame
from tastemap.assets.graph import ASSETS
from tastemap.assets.source import ingest_source, list_genres
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.config.settings import DatasetSettings
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.artifacts import Step

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
NON_ACCURACY_CLAIMS = {"false_neighbors", "lle_collapses"}
ALL_CLAIM_METHODS = (
    "cosine,pca,isomap,isomap_robust,lle,shuffled,eigentaste,iterative_pca,atlas,atlas_linear"
)
CURVED_SETTINGS = """
[datasets.films]
source = "../films"
backtest_windows = 0
methods = ["bias", "pca", "isomap", "lle", "shuffled"]
method.pca = {n_components = 2, n_voters = 30}
method.isomap = {n_components = 2, n_voters = 30, n_neighbors = 10}
method.lle = {n_components = 2, n_voters = 30, n_neighbors = 10}
"""


def compute_findings(directory, source, **settings):
    """Run a full study's assets without Dagster, and return its findings by claim."""
    settings |= {"source": str(source), "folds": 2, "waves": 2}
    settings["arrival_methods"] = (
        "svd_foldin,svd_zha_simon,iterative_pca,local_pca,local_pca_frozen"
    )
    home = Home.resolve(directory / "home")
    home.store.mkdir(parents=True)
    study = Study(home, "films", DatasetSettings.parse(settings, "test"))
    ingest_source(study)
    arrival_metrics(study, range(1, 3))
    genres = [ALL, *list_genres(study)]
    embeddings.embeddings(study, genres)
    materializers = {asset.family: asset.materialize for asset in ASSETS}
    for name in "neighbors", "metrics", "comparisons", "diagnostics", "sweeps", "alignment_metrics":
        materializers[name](study, genres)
    materializers["findings"](study, [ALL])
    return read_frame(study.manifest.get_artifacts(Step.FINDINGS), "findings").set_index("claim")


@pytest.mark.extended
def test_on_pure_noise_no_claim_of_accuracy_is_supported(tmp_path, write_source):
    source = write_source(tmp_path / "noise", n_ratings=5000, signal=0, bias=0, noise=1)
    findings = compute_findings(
        tmp_path, source, methods=ALL_CLAIM_METHODS, genres="Drama", min_user_ratings=3
    )
    assert "not_run" not in set(findings["verdict"])
    assert findings["users"].between(10, 120).all()
    assert set(findings.index[findings["verdict"] == "supported"]) <= NON_ACCURACY_CLAIMS


def test_a_few_users_support_no_claim_of_accuracy(tmp_path, write_source):
    source = write_source(tmp_path / "few", n_users=4, n_items=8, n_ratings=24)
    findings = compute_findings(
        tmp_path, source, methods=ALL_CLAIM_METHODS, split="users", reveal=2
    )
    assert set(findings.index[findings["verdict"] == "supported"]) <= NON_ACCURACY_CLAIMS
    assert not findings["summary"].str.contains(r"\b(?:nan|inf)\b").any()


@pytest.fixture(scope="module")
def curved(tmp_path_factory, create_shell, write_source):
    """A run on a folded surface, which two linear dimensions cannot lay flat."""
    directory = tmp_path_factory.mktemp("curved")
    sizes = {"n_users": 400, "n_items": 60, "n_ratings": 22_000}
    write_source(directory / "films", **sizes, curvature=4, noise=0.2)
    shell = create_shell(directory / "home")
    shell.home.mkdir()
    (shell.home / "tastemap.toml").write_text(CURVED_SETTINGS + 'folds = 2\ngenres = ["Drama"]\n')
    return shell, shell("run", "--name", "films").stdout


def test_on_a_curved_surface_nonlinear_beats_linear(curved):
    shell, output = curved
    (row,) = shell.sql("from findings where claim = 'nonlinear_beats_linear'")
    assert row["verdict"] == "supported"
    assert 0 < row["ci_low"] < row["effect"] < row["ci_high"]
    assert "the same predictor and dimensions (2)" in row["summary"]
    assert (row["users"], row["summary"][-19:]) == (400, "rests on 400 users.")
    assert f"For ratings: Yes. {row['method']} (nonlinear) has an error of" in output


def test_the_leaderboard_marks_the_best(curved):
    shell, output = curved
    leaderboard = shell.sql("from leaderboard where genre = '(all)'")
    assert (leaderboard[0]["tied_with_best"], leaderboard[-1]["tied_with_best"]) == (True, False)
    assert not shell.sql("from leaderboard where tied_with_best is null")
    for row in leaderboard:
        line = next(line for line in output.splitlines() if line.startswith(f"{row['method']} "))
        assert ("rmse" in line, "ndcg" in line) == (
            row["tied_with_best"],
            row["ndcg_tied_with_best"],
        )
    gaps = "select abs(rmse - value) from comparisons join leaderboard using (genre, method)"
    assert max(shell.query_column(f"{gaps} where metric = 'rmse'")) < 1e-3


@pytest.mark.parametrize("genre", [ALL, "Drama"])
def test_diagnostics_tell_an_embedding_from_chance(curved, genre):
    shell, _ = curved
    rows = shell.sql(f"from diagnostics where genre = '{genre}'")
    values = {(row["method"], row["metric"]): row["value"] for row in rows}
    assert values["isomap", "trustworthiness"] > 0.8 > 0.6 > values["shuffled", "trustworthiness"]
    assert values["isomap", "heldout_agreement"] > 0.2
    assert values["shuffled", "heldout_agreement"] == pytest.approx(0, abs=0.05)
    assert values["(random)", "heldout_agreement"] == pytest.approx(0, abs=0.05)
    assert values["(input)", "graph_components"] == 1
    mean = f"select avg(corated) from neighbors where genre = '{genre}' and method = 'lle'"
    assert [values["lle", "mean_corated"]] == pytest.approx(shell.query_column(mean))


def test_the_command_of_a_claim_runs_it_and_other_work_is_reused(curved):
    shell, _ = curved
    claim = "from findings where claim = 'reduction_helps'"
    shell(*shlex.split(shell.sql(claim)[0]["command"])[1:])
    assert shell.sql(claim)[0]["verdict"] == "supported"
    runs = "select distinct run_id from provenance order by all"
    before = shell.query_column(runs)
    shell("run", "--name", "films")
    assert shell.query_column(runs) == before
