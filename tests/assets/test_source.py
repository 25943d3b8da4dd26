"""What a rerun takes from a source that has changed."""

import pandas as pd
import pytest

from tastemap.assets import source
from tastemap.assets.context.study import Study
from tastemap.assets.registration import register_dataset
from tastemap.errors import TastemapError
from tastemap.warehouse.home import Home

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


def read_source(shell):
    """Read the source as a scheduled run does."""
    source.ingest_source(study := Study.load(Home.resolve(shell.home), "films"))
    return study.ratings


def test_a_source_too_short_to_split_is_reported_as_a_loss(studied):
    file = studied.home / "films.csv"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:3]))
    assert "ratings: 1,198 of 1,200 are gone" in studied.run_expecting_error("run")


def test_a_file_that_is_rewritten_while_it_is_read_is_not_stored_as_the_whole(studied, monkeypatch):
    file, read = studied.home / "films.csv", source.read_hashed
    lines = file.read_text().splitlines(keepends=True)[:-1]
    file.write_text("".join(lines))

    def read_while_rewritten(*arguments, **options):
        file.write_text("".join(lines[:1001]))
        reading = read(*arguments, **options)
        file.write_text("".join(lines))
        return reading

    with monkeypatch.context() as patch:
        patch.setattr(source, "read_hashed", read_while_rewritten)
        assert len(read_source(studied)) == 1000
    assert len(read_source(studied)) == 1199


def test_the_scale_stays_when_its_highest_rating_no_longer_occurs(studied):
    file = studied.home / "films.csv"
    ratings = pd.read_csv(file)
    ratings.assign(rating=ratings["rating"].clip(upper=4)).to_csv(file, index=False)
    assert studied.sql("SELECT lowest, highest, liked_from FROM datasets") == [
        {"lowest": 1, "highest": 5, "liked_from": 4}
    ]
    assert ((reloaded := read_source(studied)).scale, reloaded.liked_from) == ((1, 5), 4)


def test_the_demo_is_studied_only_when_asked_for(studied, shell):
    assert "give its source" in studied.run_expecting_error("run", "--name", "films", "--replace")
    assert "give its source" in studied.run_expecting_error("run", "--replace")
    assert "Close matches: 'films'" in studied.run_expecting_error("run", "--name", "flims")
    assert "give its source" in shell.run_expecting_error("run", "--name", "films")
    studied("run", "--methods", "bias")
    assert studied.sql("SELECT dataset, synthetic FROM datasets") == [
        {"dataset": "films", "synthetic": False}
    ]
    (studied.home / "tastemap.toml").unlink()
    with pytest.raises(TastemapError, match="already names the ratings in"):
        register_dataset(Home.resolve(studied.home), "films", {"source": "demo"})
