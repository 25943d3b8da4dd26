from types import SimpleNamespace

from tastemap.assets.context.display import format_summaries, format_table
from tastemap.warehouse.store.artifacts import Artifact, Slot, Step


def test_table_escapes_markdown():
    row = format_table([{"title": "<script>|[a](b) *c*\n# d"}]).splitlines()[2]
    assert row == r"| &lt;script&gt;\|\[a\](b) \*c\* # d |"


def test_text_in_summary_of_other_code_version_is_not_shown(tmp_path):
    summary = {"ratings": 7, "preview": "| user_id |\n| ann |"}
    record = SimpleNamespace(slot=Slot(Step.RATINGS), code_version="0.1.0+0", summary=summary)
    assert format_summaries(None, [Artifact(tmp_path, record)]) == {"ratings": 7}
