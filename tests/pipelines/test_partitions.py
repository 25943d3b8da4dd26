import dagster as dg

from tastemap.pipelines.partitions import format_partition_key, parse_partition_keys


def test_any_name_round_trips_through_a_partition_key():
    genres = ["a/b", "a|b", "wait...", "100%2F", "tab\t", "日本", "../x"]
    keys = [format_partition_key("x/y", genre) for genre in genres]
    partitions_def = dg.StaticPartitionsDefinition(keys)
    assert parse_partition_keys(partitions_def.get_partition_keys()) == {"x/y": genres}
