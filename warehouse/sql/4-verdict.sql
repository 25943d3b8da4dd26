-- Each method against the best in its genre, paired over users. Holm's correction covers every
-- pair of methods, so it allows for the best having been picked on the same ratings.
CREATE TABLE comparisons (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    metric VARCHAR, -- rmse or ndcg@10.
    value DOUBLE, -- The metric over the held-out ratings or lists of all folds together.
    ci_low DOUBLE, -- The low end of its 95% interval. To compare methods, use the difference's.
    ci_high DOUBLE, -- The high end.
    best_method VARCHAR, -- The best method that can be served: never a control or atlas_time.
    difference DOUBLE, -- This method's value less the best one's.
    difference_low DOUBLE, -- The low end of its interval, at the level at which Holm tests the pair.
    difference_high DOUBLE, -- The high end.
    p_value DOUBLE, -- Of no difference, two-sided, after Holm's correction.
    tied_with_best BOOLEAN, -- Whether it can be served and is the best, or cannot be told from it at the 5% level.
    users BIGINT, -- The users that the intervals rest on.
    gain DOUBLE, -- This method's nDCG less popular's; null if popular was not scored, and for rmse.
    gain_low DOUBLE, -- The low end of its interval, at the level at which Holm tests the pair.
    gain_high DOUBLE -- The high end.
);

-- Scores of controls that know nothing of taste: (mean), the training mean; (bias), which adds user
-- and item biases; and (popular), for lists. A method that wins a claim must also beat them.
CREATE TABLE baseline_user_metrics (
    dataset VARCHAR,
    method VARCHAR,
    fold INTEGER, -- The fold, from 1.
    user_id VARCHAR,
    ratings BIGINT, -- Their held-out ratings in the whole matrix.
    squared_error DOUBLE, -- The sum of squared errors.
    absolute_error DOUBLE, -- The sum of absolute errors.
    lists BIGINT, -- For (popular): 1 if their top-10 list was judged, else 0.
    ndcg DOUBLE -- That list's nDCG@10.
);

-- How faithful each embedding is, and how much its neighbours have in common. The method (input)
-- is the users' unreduced rows and their neighbour graph, and (random) is random pairs of users.
CREATE TABLE diagnostics (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    metric VARCHAR,
    value DOUBLE,
    standard_error DOUBLE, -- Over users, for the measures that claims rest on; else null.
    users BIGINT -- The users that the standard error rests on.
);

-- Scores on the whole matrix as one setting varies and the others stay as they are.
CREATE TABLE sweeps (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    setting VARCHAR, -- n_components, n_neighbors, row, or order, of the matrix's rows and columns.
    level VARCHAR, -- The setting's value.
    metric VARCHAR,
    value DOUBLE, -- The mean over the folds.
    folds INTEGER -- How many folds the mean is over. Folds are swept from the first.
);

-- The sweeps' scores for each test user, summed over folds.
CREATE TABLE sweep_user_metrics (
    dataset VARCHAR,
    method VARCHAR,
    setting VARCHAR, -- The setting that varies.
    level VARCHAR, -- Its value.
    user_id VARCHAR,
    ratings BIGINT, -- Their held-out ratings.
    squared_error DOUBLE, -- The sum of squared errors.
    absolute_error DOUBLE, -- The sum of absolute errors.
    lists BIGINT, -- The folds in which their top-10 list was judged.
    ndcg DOUBLE -- The sum of nDCG@10 over those lists.
);

-- Each claim about manifold learning and its rivals, tested on this data set.
CREATE TABLE findings (
    dataset VARCHAR,
    claim VARCHAR, -- The claim's name.
    statement VARCHAR, -- What is claimed.
    verdict VARCHAR, -- supported, contradicted, inconclusive or not_run.
    effect DOUBLE, -- What was measured; the larger it is, the better for the claim.
    ci_low DOUBLE, -- The low end of its interval. The intervals of all claims hold together at 95%.
    ci_high DOUBLE, -- The high end.
    threshold DOUBLE, -- What the interval must lie above to support the claim, or below to contradict it.
    measure VARCHAR, -- What the effect is measured in.
    summary VARCHAR, -- The finding, in one sentence.
    command VARCHAR, -- For a claim that was not run, the command that would run it, if one would.
    method VARCHAR, -- Where two methods are compared, the one that the claim favours.
    rival VARCHAR, -- The one that it is compared with.
    users BIGINT -- The users that the verdict rests on.
);
