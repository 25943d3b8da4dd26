-- Each method's means over the folds, lowest error first, and then best lists first.
CREATE VIEW leaderboard AS
SELECT
    dataset,
    genre,
    method,
    avg(value) FILTER (metric = 'rmse') AS rmse, -- Root mean squared error; null if it only ranks, and for clicks.
    avg(value) FILTER (metric = 'mae') AS mae, -- Mean absolute error.
    avg(value) FILTER (metric = 'ndcg@10') AS ndcg, -- nDCG of the top 10; higher is better.
    avg(value) FILTER (metric = 'coverage') AS coverage, -- The share predicted with no fallback.
    avg(value) FILTER (metric = 'fit_seconds') AS fit_seconds, -- Seconds for one fit.
    avg(value) FILTER (metric = 'predict_seconds') AS predict_seconds, -- Seconds to predict one fold.
    bool_or(tied) FILTER (metric = 'rmse') AS tied_with_best, -- Whether its RMSE is the best, or cannot be told from it.
    bool_or(tied) FILTER (metric = 'ndcg@10') AS ndcg_tied_with_best, -- The same, by nDCG.
    count(DISTINCT fold) AS folds, -- The folds that were scored. Errors and times are means over these.
    any_value(users) FILTER (metric = 'rmse') AS users, -- The users whose ratings were predicted.
    count(*) FILTER (metric = 'ndcg@10') AS ndcg_folds, -- The folds that ndcg is a mean over: those with a judged list.
    any_value(users) FILTER (metric = 'ndcg@10') AS ndcg_users, -- The users whose lists were judged.
    any_value(outdated) AS outdated -- Whether it was scored by code that has changed since.
FROM metrics
LEFT JOIN (SELECT dataset, genre, method, metric, tied_with_best AS tied, users FROM comparisons)
USING (dataset, genre, method, metric)
LEFT JOIN (SELECT dataset, genre, method, outdated FROM provenance WHERE table_name = 'metrics')
USING (dataset, genre, method)
GROUP BY dataset, genre, method
ORDER BY dataset, genre, rmse NULLS LAST, ndcg DESC, method;
