"""`tastemap forget`."""

import click

from tastemap.cli.options import get_home, home_option, scheduler_option


@click.command()
@click.argument("name")
@click.option(
    "--user", "user_ids", metavar="ID", multiple=True, help="Erase only this user. May be repeated."
)
@scheduler_option
@home_option
def forget(name: str, user_ids: tuple[str, ...], scheduler: str) -> None:
    """Remove a data set's results, settings and runs, or erase a user from them.

    Source files are left alone. An erased user is kept out of later runs, and the study is run
    again without them.
    """
    from tastemap.pipelines.deletion import erase_users, forget_dataset
    from tastemap.pipelines.runner import Runner
    from tastemap.warehouse.store.locks import hold_dataset_lock
    from tastemap.warehouse.store.manifest import Manifest

    if not user_ids:
        forget_dataset(get_home(), name)
        click.echo(f"Forgot {name!r}.")
        return
    Manifest.resolve(get_home(), name)
    with hold_dataset_lock(get_home(), name):
        for description in erase_users(get_home(), name, user_ids):
            click.echo(f"Erased the user, who had {description}. Later runs leave them out.")
        click.echo(f"Refitting {name}.")
        # An inbox run recomputes stale results from the stored ratings. A study would read the
        # source again, which may be unreachable or may be what a rollback has rejected.
        Runner(get_home(), scheduler).run_job("inbox", name)
