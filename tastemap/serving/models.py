"""The models being served. Each is replaced atomically once a newer one has loaded."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread

from tastemap.errors import TastemapError
from tastemap.inference.rules import Rules
from tastemap.inference.users import User
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.home import Home
from tastemap.warehouse.serving import ServedModel, list_home_files, list_input_files, open_served
from tastemap.warehouse.store.manifest import Manifest, list_datasets

POLL_SECONDS = 1.0
RETRY_PERIOD_POLLS = 300
RETRY_POLLS = 4, 12, 30, 60, 120, 299
"""Backoff schedule for a failed load, in polls. It repeats every `RETRY_PERIOD_POLLS`."""

logger = logging.getLogger(__name__)
Fingerprint = list[tuple[int, int, int] | None]


class ModelStore:
    """A request reads one `ServedModel` throughout, so that no response mixes two versions."""

    def __init__(self, home: Home, dataset: str | None = None, method: str | None = None) -> None:
        self.home = home
        self.dataset = dataset
        self.method = method
        self.served: dict[str, ServedModel] = {}
        self.problems: dict[str, str] = {}
        self.erased: dict[str, ErasedUsers] = {}
        """Treated as unknown users, even while the served model still contains them."""
        self._loaded_fingerprints: dict[str, Fingerprint] = {}
        self._referenced_paths: dict[str, list[Path]] = {}
        self._fingerprints: dict[str, Fingerprint] = {}
        # Raises if the home has no results, or lacks `dataset`.
        Manifest.resolve(home, dataset or next(iter(list_datasets(home)), None))
        self.refresh(debounce=False)
        if not self.served:
            raise TastemapError(" ".join(self.problems.values()))

    def refresh(self, debounce: bool = True, retry: bool = False) -> bool:
        """Reload the data sets whose files have changed, and return whether there were any.

        With `debounce`, a file must be unchanged since the last call, so that none is read while
        it is being written. With `retry`, failed loads are attempted again.
        The dictionaries are replaced, never mutated, since requests read them concurrently.
        """
        names = [name for name in list_datasets(self.home) if self.dataset in (None, name)]
        self.served = {name: served for name, served in self.served.items() if name in names}
        self.problems = {name: text for name, text in self.problems.items() if name in names}
        previous = self._fingerprints
        self._fingerprints = {name: self._get_fingerprint(name) for name in names}
        changed = [
            name
            for name, fingerprint in self._fingerprints.items()
            if fingerprint != self._loaded_fingerprints.get(name)
            or (retry and name in self.problems)
            if fingerprint == previous.get(name) or not debounce
        ]
        for name in changed:
            self._loaded_fingerprints[name] = self._fingerprints[name]
            self._load_model(name)
        return bool(changed) or previous.keys() != self._fingerprints.keys()

    @contextmanager
    def watch_files(self) -> Iterator[None]:
        """Poll in a thread, for as long as the block runs."""
        stop = Event()
        polls = self.poll_files()
        next(polls)

        def poll_until_stopped() -> None:
            while not stop.wait(POLL_SECONDS):
                next(polls)

        Thread(target=poll_until_stopped, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def poll_files(self) -> Iterator[bool]:
        """Log the status, and then refresh at each step. Yields whether anything has changed."""
        logged_lines: set[str] = set()
        failed_polls = 0
        has_changed = True
        while True:
            if has_changed:
                _collect_garbage()
            for line in sorted(self._get_status_lines() - logged_lines):
                logger.warning("%s", line)
            logged_lines = self._get_status_lines()
            yield has_changed
            failed_polls = failed_polls + 1 if self.problems else 0
            try:
                has_changed = self.refresh(retry=failed_polls % RETRY_PERIOD_POLLS in RETRY_POLLS)
            except Exception:
                has_changed = False
                logger.exception("Cannot check for newer models.")

    def find_user(self, served: ServedModel, user_id: str) -> User | None:
        is_erased = self.erased[served.dataset].find_in([user_id])
        return None if is_erased else served.model.recommender.users.find_user(user_id)

    def _get_status_lines(self) -> set[str]:
        serving = {
            f"{name!r} is served by {served.model.name}, version {served.version}."
            for name, served in self.served.items()
        }
        return serving | {f"{name!r} is stale. {text}" for name, text in self.problems.items()}

    def _get_fingerprint(self, name: str) -> Fingerprint:
        fingerprint = [_stat_file(path) for path in list_home_files(self.home, name)]
        if self._fingerprints.get(name, [])[: len(fingerprint)] != fingerprint:
            self._referenced_paths[name] = list_input_files(self.home, name)
        return fingerprint + [_stat_file(path) for path in self._referenced_paths[name]]

    def _load_model(self, name: str) -> None:
        problem: str | None
        try:
            self.erased[name] = ErasedUsers.load(self.home, name)
            served = open_served(self.home, name, self.method, self.served.get(name))
            _warm_up_model(served)
            served = self._load_arms(served)
        except Exception as error:  # the previous model stays in service
            problem = str(error) if isinstance(error, TastemapError) else repr(error)
        else:
            self.served = self.served | {name: served}
            problem = served.problem
        problems_elsewhere = {other: text for other, text in self.problems.items() if other != name}
        self.problems = problems_elsewhere | ({name: problem} if problem else {})

    def _load_arms(self, served: ServedModel) -> ServedModel:
        """Unless every arm loads, `served` answers all users. `--method` disables experiments."""
        experiment = served.recording.experiment
        if experiment is None or self.method:
            return served
        previous = self.served.get(served.dataset)
        arms = {}
        try:
            for arm in experiment.shares:
                is_served = arm == served.model.name
                arms[arm] = (
                    served if is_served else open_served(self.home, served.dataset, arm, previous)
                )
                _warm_up_model(arms[arm])
        except TastemapError as error:
            problem = f"{served.problem or ''} The experiment is not running. {error}"
            return replace(served, problem=problem.strip())
        return replace(served, arms=arms)


def _stat_file(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _collect_garbage() -> None:
    """Free replaced models, and freeze the survivors so that later collections skip them."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def _warm_up_model(served: ServedModel) -> None:
    """Run one request of each kind, to validate the model and fill its caches."""
    recommender = served.model.recommender
    ratings = served.model.ratings
    selection = recommender.apply_rules(Rules())
    item = ratings.items.ids[0]
    recommender.recommend(recommender.users.find_user(ratings.users.ids[0]), [item], 1, selection)
    recommender.recommend(None, [item], 1, recommender.apply_rules(Rules(diversity=0.5)))
    recommender.recommend(None, None, 1, selection)
    recommender.find_similar(0, 1, selection)
    recommender.items.search_rows("warm up")
    recommender.items.get_column("title")
