"""What the gate needs to know of the published version."""

from typing import NamedTuple

from tastemap.evaluation import losses
from tastemap.evaluation.losses import LossPolicy
from tastemap.inference.rules import Rules
from tastemap.persistence import archive
from tastemap.ratings.table import Ratings
from tastemap.warehouse.config.rules import RuleSettings
from tastemap.warehouse.config.settings import DatasetSettings
from tastemap.warehouse.store.artifacts import Slot, Step
from tastemap.warehouse.store.manifest import Manifest

RULES_FILE = "rules.npz"


class Baseline(NamedTuple):
    policy: LossPolicy
    rules: Rules
    """The rules of the published lists."""
    top_n: int
    is_only_edited: bool
    """Whether the setting `only` has changed. Whoever names the items knows how few they are."""

    @classmethod
    def load(cls, manifest: Manifest, settings: RuleSettings) -> Baseline:
        """`settings` are the current ones, and stand in if there are no published lists."""
        carried_losses = manifest.version.carried_losses if manifest.published else {}
        policy = LossPolicy(settings.max_loss, carried_losses)
        lists = manifest.published.get(Slot(Step.RECOMMENDATIONS))
        stored = lists.record.settings if lists else settings.dump_non_defaults()
        values = {name: stored[name] for name in RuleSettings.model_fields if name in stored}
        published = RuleSettings.parse(values, f"A version of {manifest.dataset!r}")
        if lists and RULES_FILE in lists.record.sizes and lists.is_complete:
            rules = archive.load(lists.directory / RULES_FILE, Rules)
        else:  # what a file of `only` held then is not known
            rules = published.model_copy(update={"only": settings.only}).build_rules(manifest.home)
        top_n = stored.get("top_n", DatasetSettings.model_fields["top_n"].default)
        return cls(policy, rules, top_n, published.only != settings.only)

    def find_failures(self, published: Ratings, candidate: Ratings, rules: Rules) -> list[str]:
        """Check another items table and other rules between runs, when no lists are computed."""
        item_losses = [
            *losses.compare_item_tables(published, candidate),
            losses.compare_eligible_items(
                published, self.rules, candidate, rules, self.is_only_edited
            ),
        ]
        if not self.is_only_edited:
            old = losses.estimate_full_lists(published, self.rules, self.top_n)
            new = losses.estimate_full_lists(candidate, rules, self.top_n)
            item_losses.append(losses.compare_full_lists(old, new, self.top_n))
        return self.policy.find_failures(item_losses)
