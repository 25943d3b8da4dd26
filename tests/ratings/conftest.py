import pandas as pd
import pytest

from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read

TITLES = {
    "1": "Lantern, The (1999)",
    "2": "Blue Harbour (2004)",
    "3": "Café d'Été, Le (a.k.a. Summer & Smoke) (2011)",
    "4": "Iron-Valley: Part II - The Thaw (1987)",
    "5": "808 (2006)",
    "6": "Red Kite (1984)",
    "7": "Red Kite (2021)",
    "8": "Mug (Small)",
    "9": "日本の夜",
    "808": "Garden Party (1994)",
}


@pytest.fixture(scope="session")
def films():
    """One user's ratings of films whose titles are hard to match."""
    frame = pd.DataFrame({"user": "u", "item": list(TITLES), "rating": [1, 2, 3, 4, 5] * 2})
    return read(frame.assign(title=TITLES.values())).ratings


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="ratings.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read_text(write_file):
    def read_content(content, items=None, dataset=None, **options):
        items = items and write_file(items, "items.csv")
        return read(write_file(content), items, ReadOptions(**options), dataset)

    return read_content


@pytest.fixture
def read_rows(read_text):
    def read_content(content, **options):
        frame = read_text(content, **options).ratings.to_frame()
        return list(frame.iloc[:, :3].itertuples(index=False, name=None))

    return read_content
