"""tastemap.toml as people save and type it."""

import tomllib

import pytest

from tastemap.errors import TastemapError
from tastemap.warehouse.config.settings import HomeSettings, write_dataset
from tastemap.warehouse.home import Home

CLEAN = """# Mine
workers = 1

[datasets."films.v2"]
source = 'C:\\new\\é.csv'
methods = ["bias", "svd"]  # for now
genres = ["Drama", "Sci-Fi"]
split = "time"
test_share = 0.3
header = "yes"
date_order = "day-first"

[datasets."films.v2".method.svd]
n_components = 4
"""


@pytest.fixture
def home(tmp_path):
    return Home.resolve(tmp_path)


def parse_settings(home, content):
    home.settings.write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = HomeSettings.from_home(home)
    return settings.workers, {name: settings.get_dataset(name) for name in settings.names}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace('"films.v2"', "films.v2"),
        CLEAN.replace('["bias", "svd"]', '"SVD, Bias"'),
        CLEAN.replace('["bias", "svd"]', '["bias, svd"]'),
        CLEAN.replace('["Drama", "Sci-Fi"]', '"Drama, Sci-Fi"'),
        CLEAN.replace('"time"', '"Time "').replace("day-first", "Day first"),
        CLEAN.replace('"yes"', "true"),
        CLEAN.replace("test_share = 0.3", 'Test-Share = "0.3"').replace("datasets", "Datasets"),
        CLEAN.replace("svd]", "SVD]").replace("n_components", "N-Components"),
    ],
    ids=range(12),
)
def test_equivalent_forms_parse_equally_and_can_be_edited(home, content):
    clean = parse_settings(home, CLEAN)
    assert clean[1]["films.v2"].dump_non_defaults()["method"] == {"svd": {"n_components": 4}}
    assert parse_settings(home, content) == clean
    write_dataset(home, "films.v2", HomeSettings.from_home(home).datasets["films.v2"] | {"seed": 3})
    write_dataset(home, "films", {"source": "demo"})
    assert HomeSettings.from_home(home).get_dataset("films.v2") == clean[1]["films.v2"].model_copy(
        update={"seed": 3}
    )
    text = home.settings.read_bytes().decode()
    assert tomllib.loads(text)
    assert "# for now" in text
    write_dataset(home, "films.v2", None)
    assert HomeSettings.from_home(home).datasets == {"films": {"source": "demo"}}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("'C:\\new\\é.csv'", '"C:\\new\\ratings.csv"', "single quotes"),
        ("'C:\\new\\é.csv'", '"C:\\Users\\me.csv"', "single quotes"),
        ('"time"', "time", 'in "quotes"'),
        ('"time"', "\u201ctime\u201d", "straight quotes"),
        ('"yes"', "True", "lower case"),
        ("0.3", "0,3", "with a point"),
        ('"films.v2"]', "my films]", "name in quotes"),
        ("test_share = 0.3", "folds = true", "folds cannot be true"),
        ("test_share = 0.3", "Split = 'users'", "split is set twice"),
        ("test_share = 0.3", "workers = 2", "workers belongs at the top"),
        ("workers = 1", "folds = 2", "folds belongs to a data set"),
        ("test_share", "test_shar", "Close matches: 'test_share'"),
    ],
)
def test_error_names_the_cause(home, old, new, message):
    with pytest.raises(TastemapError, match=message):
        parse_settings(home, CLEAN.replace(old, new))


def test_legacy_encoding_error_names_the_line(home):
    with pytest.raises(TastemapError, match="line 5: save the file as UTF-8"):
        parse_settings(home, CLEAN.encode("cp1252"))
