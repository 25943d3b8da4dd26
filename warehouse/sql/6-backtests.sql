-- The backtest's windows. Each method is fitted on the events up to cut_at, and its lists are judged
-- on what users did from then until ends_at.
CREATE TABLE backtest_windows (
    dataset VARCHAR,
    cut_at TIMESTAMP, -- The cut-off, in UTC.
    ends_at TIMESTAMP, -- The end of the window, in UTC.
    train BIGINT, -- Pairs of user and item up to the cut-off.
    test BIGINT -- Pairs in the window that are held out, of returning and new users.
);

-- The quality of each method's lists forward in time, by window and segment.
CREATE TABLE backtests (
    dataset VARCHAR,
    method VARCHAR,
    cut_at TIMESTAMP, -- The window's cut-off, in UTC.
    segment VARCHAR, -- returning: users with a history at the cut-off. new: users after their first few events. session: the next new item of a visit. cart: the rest of an order. new_items: a shelf of the items that had no events at the cut-off.
    users BIGINT, -- The users whose lists were judged.
    metric VARCHAR,
    value DOUBLE
);

-- Each list that the backtest judged. Its paired comparisons start here.
CREATE TABLE backtest_user_metrics (
    dataset VARCHAR,
    method VARCHAR,
    cut_at TIMESTAMP, -- The window's cut-off, in UTC.
    segment VARCHAR, -- As in backtests.
    user_id VARCHAR,
    lists BIGINT, -- Always 1, so that rows add up as those of user_metrics do.
    ndcg DOUBLE -- The list's nDCG@10.
);

-- Each method against the best in the backtest, by the same paired tests as comparisons.
CREATE TABLE backtest_comparisons (
    dataset VARCHAR,
    segment VARCHAR, -- As in backtests.
    method VARCHAR,
    metric VARCHAR, -- ndcg@10.
    value DOUBLE, -- The metric over the lists of all windows together.
    ci_low DOUBLE, -- The low end of its 95% interval. To compare methods, use the difference's.
    ci_high DOUBLE, -- The high end.
    best_method VARCHAR, -- The method with the best value.
    difference DOUBLE, -- This method's value less the best one's.
    difference_low DOUBLE, -- The low end of its interval, at the level at which Holm tests the pair.
    difference_high DOUBLE, -- The high end.
    p_value DOUBLE, -- Of no difference, two-sided, after Holm's correction.
    tied_with_best BOOLEAN, -- Whether it is the best, or cannot be told from it at the 5% level.
    users BIGINT, -- The users that the intervals rest on, each counted once.
    gain DOUBLE, -- This method's nDCG less popular's; null if popular was not scored.
    gain_low DOUBLE, -- The low end of its interval, at the level at which Holm tests the pair.
    gain_high DOUBLE -- The high end.
);

-- The method that recommends, and why.
CREATE TABLE served (
    dataset VARCHAR,
    method VARCHAR,
    chosen_by VARCHAR, -- backtest, folds, or setting if recommend_with names it.
    previous_method VARCHAR, -- The method that was being served when the choice was made; null at first.
    users BIGINT, -- The users that the choice rests on.
    reason VARCHAR, -- Why it was chosen, in words.
    going_forward VARCHAR, -- How it did in the backtest beside popular and trending, or why there is none.
    disagreement VARCHAR -- How the folds and the backtest disagree; null if they do not.
);
