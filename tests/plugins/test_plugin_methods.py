import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import NMF, PCA
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.random_projection import GaussianRandomProjection

import tastemap
from tastemap.errors import CannotFit, TastemapError, TastemapWarning
from tastemap.inference.model import Model
from tastemap.methods.base import Method
from tastemap.methods.baselines.means import ItemMean
from tastemap.methods.checks import FRAME, PAIRS, RATINGS
from tastemap.methods.settings import Settings
from tastemap.plugins import references
from tastemap.plugins.references import get_method_name
from tastemap.ratings.synthetic_clicks import generate_demo_clicks

pytestmark = [
    pytest.mark.usefixtures("reset_plugins"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
MODULE = """
import numpy as np
from tastemap.methods.base import Method

class Counts(Method):
    def rank(self, queries):
        return np.tile(self.ratings.item_counts, (len(queries), 1))
"""


class Counts(Method):
    def fit(self):
        self.counts = self.ratings.item_counts

    def absorb(self, before, changed):
        super().absorb(before, changed)
        self.fit()

    def rank(self, queries):
        return np.tile(self.counts, (len(queries), 1))


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        ("a.b:KernelSVD", "kernel_svd"),
        ("a:PCA", "my_pca"),
        ("x=a:B", "x"),
        ("a:B.NMFTwo", "nmf_two"),
    ],
)
def test_a_name_follows_from_a_reference(entry, name):
    assert get_method_name(entry) == name


@pytest.mark.slow
@pytest.mark.parametrize("method", [Counts, PCA(4), NMF(3, tol=1e-9, max_iter=2000)], ids=repr)
def test_the_public_checks_pass(method):
    tastemap.check_method(method)


def test_the_checks_list_each_failure():
    class Unseeded(Counts):
        def fit(self):
            self.counts = np.random.default_rng().random(len(self.ratings.items))

        def absorb(self, before, changed):
            Method.absorb(self, before, changed)

    with pytest.raises(AssertionError, match=r"(?s)unseeded fails 2 .*check_seed.*check_updates"):
        tastemap.check_method(Unseeded)


def test_a_wrapped_pca_equals_the_built_in_one():
    builtin = tastemap.fit("pca", RATINGS, n_components=5)
    wrapped = tastemap.fit(PCA(5), RATINGS)
    np.testing.assert_allclose(wrapped.embedding.abs(), builtin.embedding.abs(), atol=1e-3)
    np.testing.assert_allclose(wrapped.predict(PAIRS), builtin.predict(PAIRS), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transformer", "name", "dimensions"),
    [
        (Isomap(n_components=3), "my_isomap", 3),
        (GaussianRandomProjection, "gaussian_random_projection", 14),
        (make_pipeline(Normalizer(), NMF(2)), "nmf", 2),
        (TSNE(max_iter=250, perplexity=5), "tsne", 2),
        ("low=sklearn.decomposition:TruncatedSVD", "low", 2),
    ],
)
def test_any_transformer_embeds_training_and_new_users(transformer, name, dimensions):
    model = tastemap.fit(transformer, RATINGS)
    assert (model.name, model.embedding.shape) == (name, (90, dimensions))
    coordinates = model.method.fold_in_users(model.ratings).coordinates
    np.testing.assert_allclose(coordinates, model.embedding, atol=0.02 * np.ptp(coordinates))


def test_nmf_takes_clicks_negative_ratings_and_sparse_rows(monkeypatch):
    monkeypatch.setattr("tastemap.plugins.transformers.MAX_DENSE_CELLS", 0)
    for ratings in generate_demo_clicks(2000), FRAME.assign(rating=FRAME.rating * 5 - 15):
        model = tastemap.fit(NMF(3), ratings)
        assert model.notes["rows"] == "sparse"
        assert len(model.recommend(7, n=3)) == 3


def test_a_value_error_from_a_transformer_becomes_cannot_fit():
    with pytest.raises(CannotFit, match="n_components=500"):
        tastemap.fit(PCA(), RATINGS, n_components=500)


def test_an_updated_transformer_round_trips_without_pickle(tmp_path, reset_plugins):
    early = FRAME.user_id.astype(int) < 70
    model = tastemap.fit(GaussianRandomProjection(5), FRAME[early], seed=4).update(FRAME[~early])
    path = tmp_path / "model"
    model.save(path)
    with np.load(path, allow_pickle=False) as arrays:
        assert all(arrays[name].dtype != object for name in arrays)
    assert all(name.endswith(".npy") for name in zipfile.ZipFile(path).namelist())
    reset_plugins()
    loaded = tastemap.load(path, GaussianRandomProjection)
    pd.testing.assert_frame_equal(loaded.embedding, model.embedding)
    pd.testing.assert_frame_equal(loaded.recommend_all(), model.recommend_all())


def test_a_directly_constructed_method_is_saved(tmp_path):
    model = Model(
        "counts", Counts(RATINGS, Settings(), seed=0).with_new_ratings(RATINGS.take(slice(3)))
    )
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(
        tastemap.load(tmp_path / "model").recommend(7), model.recommend(7)
    )


def test_renames_apply_to_a_plugin_saved_in_format_2(tmp_path, monkeypatch):
    class CustomMean(ItemMean):
        pass

    model = tastemap.fit(CustomMean, RATINGS)
    with monkeypatch.context() as patch:
        patch.setattr("tastemap.persistence.archive.FORMAT", 2)
        patch.setattr(model.method, "means", model.method.item_means, raising=False)
        patch.delattr(model.method, "item_means")
        model.save(tmp_path / "model")
    loaded = tastemap.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(PAIRS), model.predict(PAIRS))


def test_loading_imports_only_explicitly_specified_code(tmp_path, monkeypatch, reset_plugins):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MODULE)
    tastemap.fit("mine:Counts", RATINGS).save("model")
    reset_plugins()
    with pytest.raises(TastemapError, match="TASTEMAP_METHODS=mine:Counts"):
        tastemap.load("model")
    assert "mine" not in sys.modules
    assert tastemap.load("model", "mine:Counts").name == "counts"


def test_loading_warns_if_the_code_has_changed(tmp_path, monkeypatch, reset_plugins):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MODULE)
    tastemap.fit("mine:Counts", RATINGS).save("model")
    reset_plugins()
    monkeypatch.setenv("TASTEMAP_METHODS", "mine:Counts")
    (tmp_path / "mine.py").write_text(MODULE.replace("np.tile", "-np.tile"))
    with pytest.warns(TastemapWarning, match="does not score as it did"):
        tastemap.load("model")


def test_an_entry_point_needs_only_its_name(tmp_path, monkeypatch, reset_plugins, shell, request):
    (tmp_path / "mine.py").write_text(MODULE)
    info = tmp_path / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tastemap.methods]\nhead-count = mine:Counts\n")
    monkeypatch.syspath_prepend(tmp_path)
    references.list_entry_points.cache_clear()
    request.addfinalizer(references.list_entry_points.cache_clear)
    assert "head_count" in shell("methods").stdout
    tastemap.fit("Head_Count", RATINGS).save(tmp_path / "model")
    reset_plugins()
    assert tastemap.load(tmp_path / "model").name == "head_count"


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"rank": lambda self, queries: np.zeros(3)}, r"rank returned shape \(3,\)"),
        ({"rank": lambda self, queries: np.full((1, 60), np.nan)}, "NaN or infinite"),
        ({"fit": lambda self: self.ratings.value.fill(0)}, "changed self.ratings"),
        ({"fit": lambda self: np.zeros(90)}, "fit returned shape"),
    ],
)
def test_invalid_output_raises_and_leaves_the_ratings_intact(members, message):
    with pytest.raises(TastemapError, match=message):
        tastemap.fit(type("Wrong", (Counts,), members), RATINGS).recommend(7)
    assert RATINGS.value.min() == 1


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("no_such_module:X", "Cannot import no_such_module:X"),
        ("json:Nothing", "Cannot import json:Nothing"),
        ("json:loads", "is not a method"),
        ("mine.py:", "not of the form"),
        (Method, "must define `rank`"),
        (3, "is not a method"),
    ],
)
def test_an_invalid_method_raises(method, message):
    with pytest.raises(TastemapError, match=message):
        tastemap.fit(method, RATINGS)
