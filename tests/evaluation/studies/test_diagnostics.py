from tastemap.evaluation.studies import diagnostics
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.synthetic import generate


def test_geometry_is_measured_on_a_sample_of_many_users(monkeypatch, make_folds):
    monkeypatch.setattr(diagnostics, "MAX_USERS", 80)
    ratings = generate(200, 30, 5000)
    faithful = fit_method("pca", ratings, 0, {"n_components": 30}).coordinates
    embeddings = {"pca": faithful[diagnostics.sample_users(200, 0)], "wrong": faithful[:80]}
    measures = diagnostics.diagnose_embeddings(
        make_folds(ratings), diagnostics.GenreEmbeddings(ALL, embeddings)
    )
    assert measures["pca"]["trustworthiness"] > 0.999
    assert measures["wrong"]["trustworthiness"] < 0.7
    assert measures["pca"]["collapse"].users == 80
