-- With store_held_out: each fold's test set, which lists are judged against.
CREATE TABLE held_out_pairs (
    dataset VARCHAR,
    genre VARCHAR,
    fold INTEGER, -- The fold, from 1.
    user_id VARCHAR,
    item_id VARCHAR,
    liked BOOLEAN -- Whether it counts as a hit in a list.
);

-- With store_held_out: each method's prediction of each held-out rating.
CREATE TABLE held_out_predictions (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    fold INTEGER, -- The fold, from 1.
    user_id VARCHAR,
    item_id VARCHAR,
    rating DOUBLE, -- The held-out rating.
    predicted DOUBLE -- The prediction that was scored: within the scale, and after any fallback.
);

-- With store_held_out: each list that was judged in a fold, as long as the largest cut-off.
CREATE TABLE held_out_lists (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    fold INTEGER, -- The fold, from 1.
    user_id VARCHAR,
    rank INTEGER, -- 1 is the best.
    item_id VARCHAR -- The item; null in the one row of a list that has none.
);

-- With store_held_out: what users did in each window of the backtest.
CREATE TABLE backtest_pairs (
    dataset VARCHAR,
    cut_at TIMESTAMP, -- The window's cut-off, in UTC.
    segment VARCHAR, -- As in backtests.
    user_id VARCHAR,
    item_id VARCHAR,
    liked BOOLEAN -- Whether it counts as a hit in a list.
);

-- With store_held_out: each list that the backtest judged, as long as the largest cut-off.
CREATE TABLE backtest_lists (
    dataset VARCHAR,
    method VARCHAR,
    cut_at TIMESTAMP, -- The window's cut-off, in UTC.
    segment VARCHAR, -- As in backtests.
    user_id VARCHAR,
    rank INTEGER, -- 1 is the best.
    item_id VARCHAR -- The item; null in the one row of a list that has none.
);

-- Each method's lists at each cut-off, as means over the folds, best first.
CREATE VIEW list_leaderboard AS
SELECT
    dataset,
    genre,
    split_part(metric, '@', 2)::INTEGER AS cutoff, -- The length of the lists.
    method,
    avg(value) FILTER (metric LIKE 'ndcg@%') AS ndcg, -- nDCG; higher is better, as in the other four.
    avg(value) FILTER (metric LIKE 'precision@%') AS precision, -- The share of the places that hold a liked test item.
    avg(value) FILTER (metric LIKE 'recall@%') AS recall, -- The share of the liked test items that are listed.
    avg(value) FILTER (metric LIKE 'mrr@%') AS mrr, -- One over the rank of the first hit, or 0 with none.
    avg(value) FILTER (metric LIKE 'hit_rate@%') AS hit_rate -- The share of the lists with a hit.
FROM metrics
WHERE metric LIKE '%@%'
GROUP BY ALL
ORDER BY dataset, genre, cutoff, ndcg DESC, method;
