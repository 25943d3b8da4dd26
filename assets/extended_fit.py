"""For a partitioned source, the served model with the items and counts of all users."""

from dataclasses import replace

from tastemap._utils.progress import log_stage
from tastemap.assets.context.study import Study
from tastemap.inference.extension import extend_method
from tastemap.persistence import archive
from tastemap.ratings.catalogue import Catalogue
from tastemap.warehouse.inbox.storage import iter_other_partitions
from tastemap.warehouse.models import EXTENDED_FIT, HISTORIES_FILE, ITEMS_FILE, MODEL_FILE, load_fit
from tastemap.warehouse.store.artifacts import Artifact, Draft, Result, hash_json
from tastemap.warehouse.store.inputs import SOURCE, get_partitioning, list_model_files


def ensure_extended_fit(study: Study, fit: Artifact) -> Artifact | None:
    """It also holds the other partitions' histories, over the model's items, for serving."""
    manifest = study.manifest
    source = manifest.artifacts[SOURCE]
    partitioning = get_partitioning(source)
    if not partitioning.is_sampled:
        return None
    file_numbers = list_model_files(manifest, fit)

    def build_result(draft: Draft) -> Result:
        model = load_fit(manifest, fit.slot.method, study.ratings)
        count = partitioning.partition_count - 1
        user_count = 0
        with log_stage("Counting all users", 2 * count) as stage:
            partitions = stage.track(iter_other_partitions(manifest, file_numbers))
            method = extend_method(model.method, partitions, count)
            items = method.ratings.items
            partitions = stage.track(iter_other_partitions(manifest, file_numbers))
            for index, ratings in enumerate(partitions, 1):
                histories = ratings.reindex_items(items).with_catalogue(Catalogue())
                draft.write_file(HISTORIES_FILE, archive.dumps(histories, without=items), index)
                user_count += ratings.user_count
        content = archive.dumps(replace(model, method=method))
        summary = {"method": model.name, "users": user_count}
        return Result(
            files={MODEL_FILE: content, ITEMS_FILE: archive.dumps(items)}, summary=summary
        )

    cache_key = study.build_cache_key(EXTENDED_FIT, uses=[fit, source])
    return study.ensure_drafted(replace(cache_key, variant=hash_json(file_numbers)), build_result)
