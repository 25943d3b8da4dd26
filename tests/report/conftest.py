import csv

import pytest

TITLES = [
    "Godfather, The (1972)",
    "Godfather: Part II, The (1974)",
    "Amelie (Fabuleux destin d'Amélie Poulain, Le) (2001)",
    "Spider-Man (2002)",
    "Schindler's List (1993)",
    "Wallace & Gromit: A Close Shave (1995)",
    "Große Freiheit (2021)",
    "Boot, Das (1981)",
    "Alien (1979)",
    "Aliens (1986)",
    "千と千尋の神隠し (2001)",
]
INJECTION_TITLES = [
    "</script><script>window.ran = 1</script>",
    '<img src=x onerror="window.ran = 1">',
    "=1+1",
    "<!-- {{ 7 * 7 }} \x0b",
]
GENRES = ["<b>x</b>", "Children's", "constructor", "A genre with a very long name, one", "日本 a.b"]


@pytest.fixture(scope="session")
def studied(create_shell, write_source, tmp_path_factory, render_preview):
    """A small study whose titles and genres contain markup. Treat it as read-only."""
    directory = write_source(tmp_path_factory.mktemp("source") / "films")
    with (directory / "items.csv").open(encoding="utf-8") as file:
        ids = [row["item_id"] for row in csv.DictReader(file)]
    with (directory / "items.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["item_id", "title", "genres"])
        for index, (item, title) in enumerate(
            zip(ids, TITLES + INJECTION_TITLES * 20, strict=False)
        ):
            writer.writerow([item, title, f"{GENRES[index % 5]}|{GENRES[(index + 1) % 5]}"])
    shell = create_shell()
    methods = "bias,popular,ease,pca,isomap"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tastemap.report.rendering.render_preview", render_preview)
        shell("run", directory, "--methods", methods, "--folds", 1, "--genres", "all")
    return shell
