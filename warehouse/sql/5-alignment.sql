-- Error in system B, or for clicks nDCG, for held-out users who are known only in system A. The
-- methods laplacian and lle align the systems; popular and item_mean use no link between them; svd
-- and pearson, or for clicks cosine, use every link.
CREATE TABLE alignment_metrics (
    dataset VARCHAR,
    method VARCHAR,
    crossed INTEGER, -- Users who have crossed over: known to be the same in both systems.
    metric VARCHAR,
    value DOUBLE
);

-- The same scores for each held-out user.
CREATE TABLE alignment_user_metrics (
    dataset VARCHAR,
    method VARCHAR,
    crossed INTEGER, -- Users who have crossed over.
    user_id VARCHAR,
    ratings BIGINT, -- Their hidden ratings in system B.
    squared_error DOUBLE, -- The sum of squared errors.
    absolute_error DOUBLE, -- The sum of absolute errors.
    lists BIGINT, -- For clicks: 1 if their top-10 list was judged, else 0.
    ndcg DOUBLE -- That list's nDCG@10.
);
