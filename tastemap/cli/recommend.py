"""`tastemap recommend`, `similar` and `audience`, from the stored model and without Dagster."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from tastemap.cli.options import (
    add_history_options,
    dataset_option,
    format_option,
    get_given_options,
    get_home,
    home_option,
    single_option,
)
from tastemap.cli.output import print_frame

if TYPE_CHECKING:
    import pandas as pd

    from tastemap.inference.model import Model
    from tastemap.inference.recommender import Relation
    from tastemap.inference.repeats import Repeats
    from tastemap.ratings.io.options import ReadOptions

RULE_OPTIONS = "genre", "exclude", "only", "where"
REPEATS_VALUES: dict[str, Repeats] = {"true": True, "false": False, "unpurchased": "unpurchased"}
Texts = tuple[str, ...]


def add_model_options[Command: Callable[..., Any]](command: Command) -> Command:
    for option in (
        home_option,
        format_option(),
        dataset_option,
        click.option("--method", help="[default: the one that the study chose]"),
        click.option("-n", type=click.IntRange(1), default=10, show_default=True, help="How many."),
    ):
        command = option(command)
    return command


def add_item_list_options[Command: Callable[..., Any]](command: Command) -> Command:
    repeatable_option = partial(click.option, multiple=True)
    for option in (
        repeatable_option(
            "--where", metavar="CONDITION", help="Such as in_stock=true or 'price<20'; repeatable."
        ),
        repeatable_option(
            "--only", metavar="ID|FILE", help="Choose among these items alone; repeatable."
        ),
        repeatable_option("--exclude", metavar="ID", help="Leave out this item; repeatable."),
        repeatable_option(
            "--genre", help="Only items of this genre, or of any of several; repeatable."
        ),
        click.option("--offset", default=0, help="How many items to skip, for a later page."),
    ):
        command = option(command)
    return command


def add_repeats_options[Command: Callable[..., Any]](command: Command) -> Command:
    command = click.option("--no-repeats", is_flag=True, help="The same as --repeats false.")(
        command
    )
    return click.option(
        "--repeats",
        type=click.Choice(list(REPEATS_VALUES), case_sensitive=False),
        is_flag=False,
        flag_value="true",
        help="Include what a user has had; unpurchased: only if it was not bought.",
    )(command)


@click.command()
@single_option("--user", metavar="ID", help="A user in the ratings.")
@single_option(
    "--history", metavar="FILE", help="A visitor's items (ids or titles), and any ratings."
)
@click.option(
    "--item", multiple=True, metavar="ID", help="An item of this visit; repeatable, oldest first."
)
@click.option("--cart", multiple=True, metavar="ID", help="An item in the cart; repeatable.")
@add_repeats_options
@click.option("--diversity", type=float, help="From 0 to 1: trades accuracy for variety.")
@add_item_list_options
@add_model_options
@add_history_options
def recommend(
    user: str | None,
    history: str | None,
    item: tuple[str, ...],
    cart: tuple[str, ...],
    repeats: str | None,
    no_repeats: bool,
    diversity: float | None,
    offset: int,
    n: int,
    method: str | None,
    dataset: str | None,
    output_format: str,
    **options: Any,
) -> None:
    """Recommend items for a known user, a history, a cart, or any combination of them.

    With none, the list is for an anonymous visitor. Items are named by id or title. A history is
    read with the data set's own options, unless you give others.
    """
    if history is not None and item:
        raise click.UsageError("Give either --history or --item.")
    model = _load_model(dataset, method)
    rules = _parse_rules(model, *(options.pop(name) for name in RULE_OPTIONS))
    history_items: Any = model.recommender.items.split_names(item) or None
    if history is not None:
        from tastemap.ratings.io.history import read_history

        history_items, excluded_items, note = read_history(
            history, _get_history_options(dataset, get_given_options(options)), model.ratings
        )
        click.echo(note, err=True)
        rules["exclude"] += excluded_items
    recommendations = model.recommend(
        user,
        history_items,
        n,
        diversity=diversity,
        cart=model.recommender.items.split_names(cart),
        repeats=_parse_repeats(repeats, no_repeats),
        offset=offset,
        **rules,
    )
    is_anonymous = user is None and history_items is None and not cart
    method_name = model.recommender.fallback if is_anonymous else model.name
    _print_result(recommendations, method_name, output_format)


@click.command()
@single_option("--user", metavar="ID", help="Find users like this one.")
@single_option("--item", metavar="ID", help="Find items like this one; an id or a title.")
@click.option(
    "--relation",
    type=click.Choice(["similar", "bought_together"], case_sensitive=False),
    help="Alternatives to the item, or its complements.  [default: similar]",
)
@add_item_list_options
@add_model_options
def similar(
    user: str | None,
    item: str | None,
    relation: Relation | None,
    offset: int,
    n: int,
    method: str | None,
    dataset: str | None,
    output_format: str,
    **options: Any,
) -> None:
    """Find the nearest users or items."""
    if (user is None) == (item is None):
        raise click.UsageError("Give either --user or --item.")
    rule_flags = [f"--{name}" for name in RULE_OPTIONS if options[name]]
    if user is not None and rule_flags:
        raise click.UsageError(f"{rule_flags[0]} filters items, so it needs --item.")
    if user is not None and (relation or offset):
        raise click.UsageError("--relation and --offset need --item.")
    model = _load_model(dataset, method)
    if user is not None:
        neighbors = model.similar_users(user, n)
    else:
        rules = _parse_rules(model, **options)
        neighbors = model.similar_items(
            item, n, relation=relation or "similar", offset=offset, **rules
        )
    source = "co-occurrence" if relation == "bought_together" else model.name
    _print_result(neighbors, source, output_format)


@click.command()
@single_option("--item", metavar="ID", help="The item; an id or a title.")
@add_repeats_options
@add_model_options
def audience(
    item: str | None,
    repeats: str | None,
    no_repeats: bool,
    n: int,
    method: str | None,
    dataset: str | None,
    output_format: str,
) -> None:
    """Find the users who are most likely to take an item next."""
    if item is None:
        raise click.UsageError("Give --item.")
    model = _load_model(dataset, method)
    users = model.recommend_users(item, n, repeats=_parse_repeats(repeats, no_repeats))
    _print_result(users, model.name, output_format)


def _load_model(dataset: str | None, method: str | None) -> Model:
    from tastemap.warehouse.serving import open_model

    return open_model(dataset, method, get_home().path)


def _print_result(frame: pd.DataFrame, method: str, output_format: str) -> None:
    """A table omits empty columns, and `because`, whose titles `reason` repeats."""
    if output_format == "table":
        click.echo(f"By {method}:", err=True)
        frame = frame.drop(columns="because", errors="ignore")
        frame = frame.dropna(axis=1, how="all") if len(frame) else frame
    print_frame(frame, output_format)


def _get_history_options(dataset: str | None, overrides: dict[str, Any]) -> ReadOptions:
    from tastemap.ratings.io.options import ReadOptions
    from tastemap.warehouse.store.inputs import get_source_settings
    from tastemap.warehouse.store.manifest import Manifest

    stored = get_source_settings(Manifest.resolve(get_home(), dataset))
    source_options = {name: stored[name] for name in ReadOptions.model_fields if name in stored}
    defaults = (
        ReadOptions.parse(source_options, "--history")
        .for_companion(history=True)
        .dump_non_defaults()
    )
    return ReadOptions.parse(defaults | overrides, "--history")


def _parse_repeats(repeats: str | None, no_repeats: bool) -> Repeats | None:
    if repeats is None:
        return False if no_repeats else None
    if no_repeats:
        raise click.UsageError("Give either --repeats or --no-repeats.")
    return REPEATS_VALUES[repeats]


def _parse_rules(
    model: Model, genre: Texts, exclude: Texts, only: Texts, where: Texts
) -> dict[str, Any]:
    items = model.recommender.items
    allowed: list[str] = []
    for text in only:
        file_items = items.read_if_file(text)
        allowed += file_items if isinstance(file_items, list) else items.split_names([text])
    rules = {"genre": genre, "exclude": items.split_names(exclude), "where": where}
    return rules | {"only": allowed if only else None}
