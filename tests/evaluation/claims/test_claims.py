"""Each claim, on synthetic results that require each verdict."""

import json
import shlex

import pandas as pd
import pytest

from tastemap.evaluation.claims.evidence import Evidence
from tastemap.evaluation.claims.registry import CLAIMS, evaluate_claims
from tastemap.evaluation.claims.verdicts import N_CLAIMS

SUPPORTED, CONTRADICTED, INCONCLUSIVE = "supported", "contradicted", "inconclusive"
SETTINGS = {"n_components": 14, "n_voters": 300, "shrinkage": 10, "row": "unit"}


@pytest.fixture
def evaluate_claim(make_error_rows):
    """Evaluate one claim. By default the mean has an RMSE of 1.2, and the biases 1.0."""

    def evaluate_tables(claim, methods=(), mean=1.2, settings=(), **tables):
        methods = dict(methods)
        fits = [(m, json.dumps(SETTINGS | dict(settings).get(m, {}))) for m in methods]
        default_tables = {
            "baseline_user_metrics": make_error_rows({"(mean)": mean, "(bias)": 1}, fold=1),
            "user_metrics": make_error_rows(methods, genre="(all)") if methods else pd.DataFrame(),
            "fits": pd.DataFrame(fits, columns=["method", "settings"]).assign(genre="(all)"),
        }
        (row,) = (
            row
            for row in evaluate_claims(Evidence("d", default_tables | tables))
            if row["claim"] == claim
        )
        return row

    return evaluate_tables


def test_with_no_results_every_claim_names_its_command():
    rows = evaluate_claims(Evidence("my films", {}))
    assert len(rows) == len(CLAIMS) == N_CLAIMS
    for row in rows:
        assert row["verdict"] == "not_run"
        assert shlex.split(row["command"])[3] == "my films"
        assert row["command"] in row["summary"]


def test_a_skip_is_given_as_the_reason():
    evidence = Evidence("d", {}, has_genres=False, skipped={("metrics", "lle"): "Too few users."})
    rows = {row["claim"]: row for row in evaluate_claims(evidence)}
    assert "Too few users" in rows["lle_worse_than_isomap"]["summary"]
    assert "--items FILE" in rows["genres_help"]["command"]


@pytest.mark.parametrize(
    ("claim", "method", "rival"),
    [
        ("reduction_helps", "pca", "cosine"),
        ("nonlinear_beats_linear", "lle", "mds"),
        ("nonlinear_beats_linear", "local_pca", "svd"),
        ("short_circuits", "isomap_pruned", "isomap"),
        ("lle_worse_than_isomap", "isomap", "lle"),
        ("item_manifold_helps", "atlas", "atlas_linear"),
    ],
)
def test_pairwise_claim_can_get_each_verdict(evaluate_claim, claim, method, rival):
    row = evaluate_claim(claim, {method: 0.9, rival: 0.95})
    assert row["verdict"] == SUPPORTED
    assert row["ci_low"] < row["effect"] == pytest.approx(0.05, abs=0.003)
    assert f"{row['effect']:.4f}" in row["summary"]
    assert evaluate_claim(claim, {method: 0.95, rival: 0.9})["verdict"] == CONTRADICTED
    assert evaluate_claim(claim, {method: 0.9, rival: 0.9})["verdict"] == INCONCLUSIVE


@pytest.mark.parametrize(
    ("methods", "mean", "control"),
    [
        ({"isomap": 0.9, "lle": 0.95}, 0.9, "the mean rating"),
        ({"isomap": 1.02, "lle": 1.1}, 1.2, "the biases alone"),
        ({"isomap": 1.1, "lle": 1.02}, 1.2, "the biases alone"),
        ({"isomap": 0.9, "lle": 0.95, "shuffled": 0.9}, 1.2, "a shuffled embedding"),
    ],
)
def test_overfitting_less_is_no_win(evaluate_claim, methods, mean, control):
    row = evaluate_claim("lle_worse_than_isomap", methods, mean)
    assert row["verdict"] == INCONCLUSIVE
    assert row["summary"].endswith(f"is not shown to beat {control}; this rests on 400 users.")


def test_a_repair_that_changes_nothing_does_not_help(evaluate_claim, make_error_rows):
    isomap_rows = make_error_rows({"isomap": 0.9}, genre="(all)")
    rows = pd.concat([isomap_rows, isomap_rows.assign(method="isomap_robust")])
    row = evaluate_claim("short_circuits", user_metrics=rows)
    assert row["verdict"] == CONTRADICTED
    assert "is level with plain isomap" in row["summary"]


def test_linear_and_nonlinear_are_compared_like_for_like(evaluate_claim):
    methods = {"pca": 0.92, "isomap": 0.94, "lle": 0.8, "local_pca": 0.7}
    matched = evaluate_claim(
        "nonlinear_beats_linear", methods, settings={"lle": {"n_components": 40}}
    )
    assert matched["verdict"] == CONTRADICTED
    assert "the same predictor and dimensions (14)" in matched["summary"]
    unmatched = evaluate_claim(
        "nonlinear_beats_linear", methods, settings={"pca": {"n_components": 1}}
    )
    assert "settings of their own" in unmatched["summary"]
    unlike = evaluate_claim("nonlinear_beats_linear", {"svd": 0.92, "isomap": 0.9})
    assert "unlike predictors, as pca has no result" in unlike["summary"]


def test_lists_and_ratings_have_a_verdict_each_and_name_their_methods(
    evaluate_claim, make_error_rows
):
    rows = make_error_rows({"isomap": 0.95, "lle": 0.93, "pca": 0.9}, genre="(all)", lists=1)
    rows["ndcg"] = rows["method"].map({"isomap": 0.3, "lle": 0.1, "pca": 0.2})
    ratings = evaluate_claim("nonlinear_beats_linear", user_metrics=rows)
    lists = evaluate_claim("nonlinear_lists_beat_linear", user_metrics=rows)
    assert (ratings["verdict"], ratings["method"], ratings["rival"]) == (CONTRADICTED, "lle", "pca")
    assert (lists["verdict"], lists["method"], lists["rival"]) == (SUPPORTED, "isomap", "pca")
    assert lists["effect"] == pytest.approx(0.1)
    popular = rows[rows["method"] == "pca"].assign(method="(popular)", ndcg=0.4, squared_error=None)
    beaten = evaluate_claim("nonlinear_lists_beat_linear", user_metrics=pd.concat([rows, popular]))
    assert beaten["verdict"] == INCONCLUSIVE


def test_conflicting_list_scores_are_mentioned(evaluate_claim, make_error_rows):
    rows = make_error_rows({"isomap": 0.95, "cosine": 0.9}, genre="(all)", lists=1)
    rows["ndcg"] = (rows["method"] == "isomap") * 0.3
    row = evaluate_claim("reduction_helps", user_metrics=rows)
    assert row["verdict"] == CONTRADICTED
    assert "though isomap's top-10 lists are clearly better" in row["summary"]


@pytest.mark.parametrize(
    ("rmse", "users", "verdict"),
    [
        (0.8, 400, SUPPORTED),
        (0.901, 400, SUPPORTED),
        (0.9, 8, INCONCLUSIVE),
        (1, 400, CONTRADICTED),
    ],
)
def test_as_accurate_needs_evidence_of_equivalence(
    evaluate_claim, make_error_rows, rmse, users, verdict
):
    rows = make_error_rows({"iterative_pca": rmse, "eigentaste": 0.9}, users, genre="(all)")
    baselines = make_error_rows({"(mean)": 9}, users, fold=1)
    row = evaluate_claim("gauge_not_needed", user_metrics=rows, baseline_user_metrics=baselines)
    assert row["verdict"] == verdict
    assert row["threshold"] < 0


@pytest.mark.parametrize(("rmse", "verdict"), [(0.85, SUPPORTED), (0.93, CONTRADICTED)])
def test_genres_must_beat_the_best_on_the_whole_matrix(
    evaluate_claim, make_error_rows, rmse, verdict
):
    full_rows = make_error_rows({"svd": 1, "als": 0.9}, genre="(all)")
    combined_rows = make_error_rows({"svd": 0.95, "als": rmse}, genre="(combined)")
    row = evaluate_claim("genres_help", user_metrics=pd.concat([full_rows, combined_rows]))
    assert row["verdict"] == verdict
    assert f"help {1 + (verdict == SUPPORTED)} of 2" in row["summary"]


def make_diagnostics(*rows):
    frame = pd.DataFrame(rows, columns=["method", "metric", "value"])
    return frame.assign(genre="(all)", standard_error=0.005, users=500)


@pytest.mark.parametrize(
    ("fraction", "agreement", "verdict"),
    [
        (0.3, 0.01, SUPPORTED),
        (0.3, 0.4, INCONCLUSIVE),
        (0.05, 0.01, INCONCLUSIVE),
        (0.01, 0.01, CONTRADICTED),
    ],
)
def test_false_neighbors_must_be_common_and_not_agree(evaluate_claim, fraction, agreement, verdict):
    rows = make_diagnostics(
        ("isomap", "share_few_corated", fraction),
        ("isomap", "heldout_agreement_few", agreement),
        ("(random)", "heldout_agreement", 0),
    )
    assert evaluate_claim("false_neighbors", diagnostics=rows)["verdict"] == verdict


@pytest.mark.parametrize(
    ("fraction", "verdict"), [(0.6, SUPPORTED), (0.1, INCONCLUSIVE), (0, CONTRADICTED)]
)
def test_a_collapse_is_a_large_share(evaluate_claim, fraction, verdict):
    rows = make_diagnostics(("lle", "collapse", fraction))
    assert evaluate_claim("lle_collapses", diagnostics=rows)["verdict"] == verdict


@pytest.mark.parametrize(
    ("claim", "setting", "levels", "verdict"),
    [
        ("order_matters", "order", {"as given": 0.9, "permutation 1": 0.9}, CONTRADICTED),
        ("order_matters", "order", {"as given": 0.9, "permutation 1": 0.9045}, INCONCLUSIVE),
        ("order_matters", "order", {"as given": 0.9, "permutation 1": 0.95}, SUPPORTED),
        ("order_matters", "order", {"as given": 0.95, "permutation 1": 0.9}, SUPPORTED),
        ("sensitive_to_settings", "n_neighbors", {"5": 0.95, "10": 0.9, "20": 0.9}, SUPPORTED),
        ("sensitive_to_settings", "n_neighbors", {"5": 0.901, "10": 0.9, "20": 0.9}, CONTRADICTED),
        ("lle_needs_few_dimensions", "n_components", {"2": 0.99, "4": 0.9, "8": 0.95}, SUPPORTED),
        (
            "lle_needs_few_dimensions",
            "n_components",
            {"2": 0.95, "8": 0.9, "64": 0.99},
            CONTRADICTED,
        ),
    ],
)
def test_the_sweeps_claims(evaluate_claim, make_error_rows, claim, setting, levels, verdict):
    rows = make_error_rows(levels, by="level", method_noise=0.03, method="lle", setting=setting)
    sweeps = pd.DataFrame({"method": ["lle"], "folds": 1})
    assert evaluate_claim(claim, sweep_user_metrics=rows, sweeps=sweeps)["verdict"] == verdict


ARRIVING = dict.fromkeys(
    ["svd_zha_simon", "svd_foldin", "iterative_pca", "local_pca", "local_pca_frozen"], 1
)


@pytest.mark.parametrize(
    ("claim", "changed", "fastest", "verdict"),
    [
        ("zha_simon_beats_folding_in", {"svd_zha_simon": 0.9}, "", SUPPORTED),
        ("zha_simon_beats_folding_in", {"svd_foldin": 0.9}, "", CONTRADICTED),
        ("zha_simon_best_overall", {"svd_zha_simon": 0.9}, "local_pca", SUPPORTED),
        ("zha_simon_best_overall", {}, "svd_zha_simon", SUPPORTED),
        ("zha_simon_best_overall", {}, "local_pca", INCONCLUSIVE),
        ("zha_simon_best_overall", {"local_pca": 0.9}, "svd_zha_simon", CONTRADICTED),
        ("local_means_improve", {"local_pca": 0.9}, "", SUPPORTED),
        ("local_means_improve", {"local_pca_frozen": 0.9}, "", CONTRADICTED),
    ],
)
def test_the_arrivals_claims(evaluate_claim, make_error_rows, claim, changed, fastest, verdict):
    rows = make_error_rows(ARRIVING | changed, 1200)
    rows["wave"] = rows["user_id"].astype(int) % 8 + 1
    times = pd.DataFrame({"method": list(ARRIVING), "wave": 1, "metric": "update_seconds"})
    times["value"] = 2 - (times["method"] == fastest)
    tables = {"arrival_user_metrics": rows, "arrival_metrics": times}
    assert evaluate_claim(claim, **tables)["verdict"] == verdict
    assert evaluate_claim(claim, mean=0.99, **tables)["verdict"] == INCONCLUSIVE
    assert (
        evaluate_claim(claim, arrival_user_metrics=rows[rows["wave"] == 1])["verdict"] == "not_run"
    )


@pytest.mark.parametrize(
    ("claim", "changed", "verdict"),
    [
        ("alignment_beats_popular", {"lle": 0.9}, SUPPORTED),
        ("alignment_beats_popular", {"popular": 0.9}, CONTRADICTED),
        ("alignment_improves", {"laplacian": 0.9}, SUPPORTED),
        ("alignment_improves", {"laplacian": 1.1, "lle": 1.1}, CONTRADICTED),
        ("alignment_below_gold", {"svd": 0.9, "pearson": 0.95}, SUPPORTED),
        ("alignment_below_gold", {"svd": 1.1, "pearson": 0.9}, CONTRADICTED),
    ],
)
def test_the_alignment_claims(evaluate_claim, make_error_rows, claim, changed, verdict):
    level = dict.fromkeys(["laplacian", "lle", "popular", "svd", "pearson"], 1)
    rows = pd.concat(
        [make_error_rows(level, crossed=10), make_error_rows(level | changed, crossed=200)]
    )
    assert evaluate_claim(claim, alignment_user_metrics=rows)["verdict"] == verdict
    assert evaluate_claim(claim, mean=0.99, alignment_user_metrics=rows)["verdict"] == INCONCLUSIVE
