"""What `tastemap.study` returns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import compress
from pathlib import Path
from shlex import join

import duckdb
import pandas as pd

from tastemap.errors import TastemapError, resolve_name
from tastemap.inference.model import Model
from tastemap.report.answers import summarize_answers
from tastemap.report.figures import create_figures
from tastemap.report.notebook import Chart, plot_map
from tastemap.report.results import Overview, Results
from tastemap.report.style import LIST_METRIC, TASK_LABELS
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.reports import get_report_path
from tastemap.warehouse.query import format_query_error, open_warehouse
from tastemap.warehouse.serving import open_model
from tastemap.warehouse.store.manifest import Manifest

WHOLE_MATRIX_FILTER = "WHERE dataset = ? AND genre = '(all)'"
SKIPS_QUERY = f"""
SELECT method, min(reason) FROM skipped {WHOLE_MATRIX_FILTER} AND method NOTNULL
GROUP BY method ORDER BY method
"""


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """The results of `tastemap.study`. A notebook displays its answers and its leaderboard.

    Attributes:
        home: The results directory.
        name: The data set's name, as in the column `dataset`.
        leaderboard: The whole matrix's rows of that view, with `ndcg@k` for each cut-off.
        lists: nDCG, precision, recall, MRR and hit rate, for each cut-off and method.
        served: Which method is served, and why.
        skips: One message for each method that was skipped.
        answers: The report's first screen as plain text, by question.
        report: The path of the HTML report.
    """

    home: Path
    name: str
    leaderboard: pd.DataFrame
    lists: pd.DataFrame
    served: str
    skips: list[str]
    answers: dict[str, str]

    @classmethod
    def from_warehouse(cls, home: Home, name: str) -> StudyResult:
        with open_warehouse(home) as database:
            leaderboard = database.execute(f"FROM leaderboard {WHOLE_MATRIX_FILTER}", [name]).df()
            lists = database.execute(f"FROM list_leaderboard {WHOLE_MATRIX_FILTER}", [name]).df()
            skips = database.execute(SKIPS_QUERY, [name]).fetchall()
            query = "SELECT method, reason FROM served WHERE dataset = ?"
            served = database.execute(query, [name]).fetchall()
            overview = Overview.from_database(database, Manifest(home, name))
        ndcg = lists.pivot(index="method", columns="cutoff", values="ndcg").add_prefix("ndcg@")
        return cls(
            home.path,
            name,
            leaderboard.join(ndcg, on="method"),
            lists.drop(columns=["dataset", "genre"]),
            "".join(f"Serving {method}. {reason}" for method, reason in served),
            [f"Skipped {method}: {reason}" for method, reason in skips],
            summarize_answers(overview),
        )

    @property
    def report(self) -> Path:
        return get_report_path(Home(self.home), self.name)

    def sql(self, query: str, parameters: Sequence[object] = ()) -> pd.DataFrame:
        """Run a read-only query on the home's current warehouse.

        Args:
            query: DuckDB SQL.
            parameters: One value for each `?` in `query`.

        Returns:
            The rows, as a DataFrame.

        Raises:
            TastemapError: If the query is empty, invalid, or would write.

        Examples:
            >>> import tastemap
            >>> result = tastemap.study("demo:2k", "bias", folds=1, genres="none", progress=False)
            >>> result.sql("FROM datasets WHERE dataset = ?", [result.name])["ratings"].tolist()
            [2000]
        """
        try:
            with open_warehouse(Home.resolve(self.home)) as database:
                if not database.extract_statements(query):
                    raise TastemapError("Give a query, such as SELECT or FROM.")
                return database.execute(query, list(parameters)).df()
        except duckdb.Error as error:
            raise TastemapError(format_query_error(error)) from None

    def model(self, method: object = None) -> Model:
        """Load a model that the study fitted on all ratings.

        Args:
            method: A method as it was given to `study`. By default, the served method.

        Returns:
            The `Model`, under the data set's current rules.

        Raises:
            TastemapError: If the study has no model of `method`.

        Examples:
            >>> import tastemap
            >>> result = tastemap.study("demo:2k", "bias", folds=1, genres="none", progress=False)
            >>> len(result.model("bias").recommend(n=3))
            3
        """
        return open_model(self.name, method, self.home)

    def plot_leaderboard(self, metric: str = LIST_METRIC) -> Chart:
        """Plot each method's score on the folds, with its 95% interval, and shade the best.

        Args:
            metric: `ndcg@10` for the lists, or `rmse` for the predicted ratings.

        Returns:
            A `Chart` of the home's current results.

        Raises:
            TastemapError: If `metric` is unknown, or no method was scored by it.

        Examples:
            >>> import tastemap
            >>> result = tastemap.study("demo:2k", "bias", folds=1, genres="none", progress=False)
            >>> result.plot_leaderboard("rmse")
            <chart: Predicted ratings>
        """
        task = _resolve_task(metric)
        if chart := self._find_chart(task):
            return chart
        raise TastemapError(f"No method of {self.name} was scored by {metric}.")

    def plot_waves(self, metric: str = LIST_METRIC) -> Chart:
        """Plot each method's score in each simulated wave of new users, beside that of a refit.

        The waves come from `tastemap arrive`, or from a study with `full=True`.

        Args:
            metric: `ndcg@10` for the lists, or `rmse` for the predicted ratings.

        Returns:
            A `Chart` of the home's current results.

        Raises:
            TastemapError: If `metric` is unknown, or no wave was scored by it.

        Examples:
            >>> import tastemap
            >>> result = tastemap.study("demo:2k", "bias", folds=1, genres="none", progress=False)
            >>> result.plot_waves()
            Traceback (most recent call last):
            tastemap.errors.TastemapError: No wave of ... was scored by ndcg@10. ...
        """
        task = _resolve_task(metric)
        if chart := self._find_chart(f"by-wave-{task}"):
            return chart
        command = join(["tastemap", "arrive", "--dataset", self.name, "--home", str(self.home)])
        raise TastemapError(
            f"No wave of {self.name} was scored by {metric}. To simulate waves, run `{command}`."
        )

    def plot_map(self, method: object = None) -> Chart:
        """Plot the map of the items, as `tastemap.plot_map` does for one of the study's models.

        Args:
            method: A method as it was given to `study`. By default, the served method.

        Returns:
            A `Chart`.

        Raises:
            TastemapError: If the study has no model of `method`, or too few items for a map.

        Examples:
            >>> import tastemap
            >>> result = tastemap.study("demo:2k", "bias", folds=1, genres="none", progress=False)
            >>> result.plot_map()
            <chart: Items, as bias relates them>
        """
        return plot_map(self.model(method))

    def _find_chart(self, filename: str) -> Chart | None:
        results = Results.from_manifest(Manifest.resolve(Home.resolve(self.home), self.name))
        for figure in create_figures(results).values():
            if spec := figure.files.get(filename):
                return Chart(spec)
        return None

    def __repr__(self) -> str:
        table = self._display_table.to_string(index=False, na_rep="", float_format="{:.4f}".format)
        answers = [f"{question} {text}" for question, text in self.answers.items()]
        return "\n".join([self._title, table, *answers, *self._notes])

    def _repr_html_(self) -> str:
        answers = "".join(
            f"<p><b>{escape(question)}</b><br>{_render_answer(text)}</p>"
            for question, text in self.answers.items()
        )
        table = self._display_table.to_html(
            index=False, na_rep="", float_format="{:.4f}".format, border=0
        )
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes)
        # The classes stop MathJax from reading the text between two dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{answers}'
            f"<p><b>{escape(self._title)}</b></p>{table}{notes}</div>"
        )

    @property
    def _title(self) -> str:
        return f"{self.name}: the whole matrix, as means over the folds"

    @property
    def _display_table(self) -> pd.DataFrame:
        leaderboard = self.leaderboard
        ties = (
            leaderboard[["tied_with_best", "ndcg_tied_with_best"]].astype("boolean").fillna(False)
        )
        best = [", ".join(compress(("rmse", "ndcg@10"), row)) for row in ties.to_numpy(bool)]
        columns = ["method", "rmse", "mae", *leaderboard.filter(like="ndcg@"), "fit_seconds"]
        return leaderboard[columns].dropna(axis=1, how="all").assign(**{"best or tied by": best})

    @property
    def _notes(self) -> list[str]:
        return [*self.skips, f"Report: {self.report}"]


def _render_answer(text: str) -> str:
    html = re.sub(r"`(tastemap [^`]+)`", r"<code>\1</code>", escape(text))
    return "<br>".join(html.splitlines())


def _resolve_task(metric: str) -> str:
    """Return `lists` or `ratings`, as in the names of the charts' files."""
    return TASK_LABELS[resolve_name("metric", metric, TASK_LABELS)].lower()
