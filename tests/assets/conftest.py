import shutil

import pytest
import tomlkit

from tastemap.ratings.synthetic import generate

SETTINGS = {
    "waves": 3,
    "arrival_reveal": 5,
    "arrival_methods": ["svd_foldin", "svd_zha_simon"],
    "inbox_settle_seconds": 0,
}


@pytest.fixture(scope="session")
def configure():
    """Return a function that edits a data set's table in tastemap.toml."""

    def update_settings(shell, dataset="films", **settings):
        path = shell.home / "tastemap.toml"
        document = tomlkit.parse(path.read_text())
        document["datasets"][dataset].update(settings)
        path.write_text(tomlkit.dumps(document))

    return update_settings


@pytest.fixture(scope="session")
def copy_of_study(create_shell, configure, without_report):
    """Return a function that copies a small studied home, which contains its source."""
    original = create_shell()
    source = original.home / "films.csv"
    generate(n_users=60, n_items=40, n_ratings=1200).to_frame().to_csv(source, index=False)
    with without_report():  # a home that has a report redraws it at every run
        original(
            "run", source, "--methods", "bias,svd_zha_simon", "--genres", "none", "--folds", "1"
        )
    configure(original, **SETTINGS)
    return lambda: create_shell(shutil.copytree(original.home, create_shell().home / "copy"))


@pytest.fixture
def studied(copy_of_study):
    return copy_of_study()
