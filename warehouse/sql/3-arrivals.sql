-- Each method's marks on each wave of simulated new users, beside those of a full refit.
CREATE TABLE arrival_metrics (
    dataset VARCHAR,
    method VARCHAR,
    wave INTEGER, -- The wave, from 1.
    metric VARCHAR, -- What was measured. Those that begin with refit_ are the full refit's.
    value DOUBLE
);

-- Each newcomer's scores, on what they did not reveal.
CREATE TABLE arrival_user_metrics (
    dataset VARCHAR,
    method VARCHAR,
    wave INTEGER, -- The wave in which they arrived.
    user_id VARCHAR,
    ratings BIGINT, -- Their ratings that were predicted.
    squared_error DOUBLE, -- The updated model's sum of squared errors.
    absolute_error DOUBLE, -- Its sum of absolute errors.
    refit_squared_error DOUBLE, -- The refit's sum of squared errors.
    refit_absolute_error DOUBLE, -- Its sum of absolute errors.
    lists BIGINT, -- 1 if their top-10 list was judged, else 0.
    ndcg DOUBLE, -- That list's nDCG@10, from the updated model.
    refit_ndcg DOUBLE -- The refit's.
);

-- Every file that was taken from the inbox.
CREATE TABLE inbox (
    dataset VARCHAR,
    number INTEGER, -- Its turn, from 1.
    file VARCHAR, -- Its name when it came.
    taken_at TIMESTAMP, -- When it was taken, in UTC.
    status VARCHAR, -- added, duplicate (it changed nothing), rejected or withdrawn.
    reason VARCHAR, -- Why it was not added.
    ratings BIGINT, -- The ratings in it, or the events.
    added BIGINT, -- Those of an item that their user had not rated; for clicks, the events that are new.
    changed BIGINT, -- Those that replaced another rating.
    new_users BIGINT, -- Users who had no rating before.
    new_items BIGINT, -- Items that had no rating before.
    sha256 VARCHAR, -- The hash of its content.
    moved_to VARCHAR, -- Where it is now, within the home.
    reading JSON -- How it was understood, with counts of the rows that were dropped.
);

-- What has arrived since each data set's last refit. There is no row if nothing has.
CREATE TABLE freshness (
    dataset VARCHAR,
    files INTEGER, -- Files that the models have absorbed without a refit.
    ratings BIGINT, -- Their ratings.
    new_users BIGINT, -- Users whom the study did not have.
    growth DOUBLE, -- Their share of the studied ratings, or of the studied users if that is larger.
    drift DOUBLE -- How far they have moved the items' map: a Procrustes distance, from 0 to 1.
);

-- arrival_metrics with a row for each method and wave.
CREATE VIEW arrival_waves AS
SELECT
    dataset,
    method,
    wave, -- The wave, from 1.
    max(value) FILTER (metric = 'newcomers')::BIGINT AS newcomers, -- The wave's users.
    max(value) FILTER (metric = 'users_absorbed')::BIGINT AS users_absorbed, -- Newcomers so far.
    max(value) FILTER (metric = 'test_ratings')::BIGINT AS test_ratings, -- Ratings predicted.
    max(value) FILTER (metric = 'lists')::BIGINT AS lists, -- Top-10 lists judged.
    max(value) FILTER (metric = 'rmse') AS rmse, -- Error on the newcomers, before learning from them.
    max(value) FILTER (metric = 'refit_rmse') AS refit_rmse, -- That of a refit just before the wave.
    max(value) FILTER (metric = 'rmse_gap_error') AS rmse_gap_error, -- The gap's standard error.
    max(value) FILTER (metric = 'mae') AS mae, -- Mean absolute error.
    max(value) FILTER (metric = 'refit_mae') AS refit_mae, -- The refit's.
    max(value) FILTER (metric = 'ndcg@10') AS ndcg, -- nDCG of the top 10.
    max(value) FILTER (metric = 'refit_ndcg@10') AS refit_ndcg, -- The refit's.
    max(value) FILTER (metric = 'ndcg_gap_error') AS ndcg_gap_error, -- The gap's standard error.
    max(value) FILTER (metric = 'update_seconds') AS update_seconds, -- Seconds to absorb the wave.
    max(value) FILTER (metric = 'refit_seconds') AS refit_seconds, -- Seconds to refit instead.
    max(value) FILTER (metric = 'place_seconds') AS place_seconds, -- Seconds to place one user.
    max(value) FILTER (metric = 'drift') AS drift, -- Procrustes distance from the refit, 0 to 1.
    max(value) FILTER (metric = 'drift_angle') AS drift_angle, -- Largest angle to it, in radians.
    max(value) FILTER (metric = 'orthogonality_loss') AS orthogonality_loss -- 0 is orthonormal.
FROM arrival_metrics
GROUP BY dataset, method, wave
ORDER BY dataset, wave, rmse, ndcg DESC, method;

-- What updating saves and loses against a refit at every wave, and when a refit pays: once it is
-- ahead by 0.5% and by 2.6 standard errors, which chance gives in about one wave of 200.
CREATE VIEW arrival_summary AS
SELECT
    dataset,
    method,
    count(*) AS waves, -- Waves so far.
    max(users_absorbed) AS users_absorbed, -- Newcomers so far.
    sum(w.refit_seconds - w.update_seconds) AS seconds_saved, -- Refits' time less updates' time.
    sum(w.refit_seconds) / sum(w.update_seconds) AS speedup, -- Refits' time over updates' time.
    median(w.place_seconds) AS place_seconds, -- Seconds to place one user.
    sqrt(sum(w.rmse ** 2 * test_ratings) / sum(test_ratings)) AS rmse, -- Error over all the waves.
    sqrt(sum(w.rmse ** 2 * test_ratings) / sum(test_ratings))
        - sqrt(sum(w.refit_rmse ** 2 * test_ratings) / sum(test_ratings)) AS rmse_lost, -- Above 0, refits did better.
    sum(w.ndcg * lists) / sum(lists) AS ndcg, -- nDCG of the top 10 over all the waves.
    sum((w.refit_ndcg - w.ndcg) * lists) / sum(lists) AS ndcg_lost, -- Above 0, refits did better.
    arg_max(w.drift, wave) AS drift, -- Procrustes distance from the latest refit.
    arg_max(w.orthogonality_loss, wave) AS orthogonality_loss, -- After the latest wave.
    min(w.users_absorbed - newcomers) FILTER (
        w.rmse - w.refit_rmse > 0.005 * w.refit_rmse AND w.rmse - w.refit_rmse > 2.6 * rmse_gap_error
    ) AS refit_pays_after, -- Newcomers absorbed when a refit first had clearly less error; null if never.
    min(w.users_absorbed - newcomers) FILTER (
        w.refit_ndcg - w.ndcg > 0.005 * w.refit_ndcg AND w.refit_ndcg - w.ndcg > 2.6 * ndcg_gap_error
    ) AS ndcg_refit_pays_after -- The same, for clearly better lists.
FROM arrival_waves AS w
GROUP BY dataset, method
ORDER BY dataset, rmse, ndcg DESC, method;
