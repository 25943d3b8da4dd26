-- Every version that was published. Rows stay after the version's models have been deleted.
CREATE TABLE model_versions (
    dataset VARCHAR,
    model_version INTEGER,
    status VARCHAR, -- published for the current version, kept if a rollback can restore it, else expired.
    published_at TIMESTAMP, -- When it was first published, in UTC.
    published_by VARCHAR, -- study, inbox, waves or erasure.
    previous_version INTEGER, -- The version that it replaced; null for the first.
    restored_at TIMESTAMP, -- When a rollback last restored it, in UTC.
    method VARCHAR, -- The method that it serves.
    ratings BIGINT, -- Ratings or clicked pairs.
    events BIGINT, -- The rows that count: for clicks, a pair may have many.
    users BIGINT, -- Users with a rating or click.
    items BIGINT, -- Items with a rating or click.
    list_change DOUBLE, -- The fraction of list entries that previous_version did not have, over users with a list in both.
    run_id VARCHAR -- The Dagster run that published it.
);

-- The whole matrix's scores in every version that was published.
CREATE TABLE metric_history (
    dataset VARCHAR,
    model_version INTEGER,
    published_at TIMESTAMP, -- When the version was first published, in UTC.
    method VARCHAR,
    segment VARCHAR, -- folds for the mean over the folds; else the backtest's segment, such as returning.
    metric VARCHAR,
    value DOUBLE
);
