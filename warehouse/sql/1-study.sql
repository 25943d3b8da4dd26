-- Each data set, and how its source was read.
CREATE TABLE datasets (
    dataset VARCHAR,
    source VARCHAR, -- The file, folder or name that it was read from.
    synthetic BOOLEAN, -- Whether the ratings were generated, and describe no real people.
    ratings BIGINT, -- Ratings or clicked pairs, with those that arrived through the inbox.
    users BIGINT, -- Users with a rating or click, without guests.
    items BIGINT, -- Items with a rating or click.
    lowest DOUBLE, -- The lower end of the rating scale; null if there are no ratings.
    highest DOUBLE, -- Its upper end.
    reading JSON, -- What `tastemap inspect` says of the source.
    liked_from DOUBLE, -- The least rating that counts as liked.
    feedback VARCHAR, -- ratings or clicks. A partly rated log is clicks.
    events BIGINT, -- The rows that count: for clicks, a pair may have many.
    repeats BOOLEAN, -- Whether lists may hold what their user has had.
    guest_sessions BIGINT, -- Sessions or orders without a user.
    sample_users BIGINT -- The users that the methods were compared on; null if that is all of them.
);

-- One row for each user and item that they rated or clicked, from the source and the inbox.
CREATE TABLE ratings (
    dataset VARCHAR,
    user_id VARCHAR, -- Null for a guest, whose session is in session_ids.
    item_id VARCHAR,
    rating DOUBLE, -- The rating, on the source's own scale; null for a pair that was only clicked.
    rated_at TIMESTAMP, -- When it was given, or last clicked, in UTC; null if unknown.
    events BIGINT, -- For clicks, the pair's number of events.
    weight DOUBLE, -- For clicks, the sum of each event's count times the worth of its kind, less returns.
    session_ids VARCHAR[] -- The sessions, orders or invoices of its events; null if the log has none.
);

-- Every item that is rated or listed in the items file.
CREATE TABLE items (
    dataset VARCHAR,
    item_id VARCHAR,
    title VARCHAR, -- Its title; null if unknown.
    genres VARCHAR[], -- Its genres.
    attributes JSON -- Its filled cells in the items table, as in attributes->>'price'.
);

-- Each genre's dense submatrix, and the whole matrix.
CREATE TABLE submatrices (
    dataset VARCHAR,
    genre VARCHAR,
    users BIGINT, -- Users with enough ratings in the genre.
    items BIGINT, -- The genre's items with enough ratings from those users.
    ratings BIGINT, -- Ratings by those users of those items.
    density DOUBLE, -- The share of the submatrix that is rated.
    users_before BIGINT, -- Users with any rating in the genre.
    items_before BIGINT, -- The genre's items with any rating.
    ratings_before BIGINT, -- All ratings of the genre's items.
    density_before DOUBLE -- The density before the thresholds.
);

-- The users of each submatrix.
CREATE TABLE submatrix_users (
    dataset VARCHAR,
    genre VARCHAR,
    user_id VARCHAR,
    ratings BIGINT -- Their ratings in the submatrix.
);

-- The items of each submatrix.
CREATE TABLE submatrix_items (
    dataset VARCHAR,
    genre VARCHAR,
    item_id VARCHAR,
    ratings BIGINT -- Its ratings in the submatrix.
);

-- Each user's coordinates, from the fit on all ratings. A method that reduces nothing has none.
CREATE TABLE embeddings (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    user_id VARCHAR,
    vector FLOAT[] -- The coordinates.
);

-- Each user's 20 nearest users, from the fit on all ratings.
CREATE TABLE neighbors (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    user_id VARCHAR,
    rank INTEGER, -- 1 is the nearest.
    neighbor_id VARCHAR, -- The neighbour's user id.
    distance DOUBLE, -- Euclidean, in the method's space; for pearson, 1 less the weight.
    corated INTEGER -- Items of the submatrix that both rated.
);

-- How the ratings were split.
CREATE TABLE folds (
    dataset VARCHAR,
    fold INTEGER, -- The fold, from 1.
    split VARCHAR, -- random, time, users, leave-last-out, or file for your own test file.
    train BIGINT, -- Training ratings.
    test BIGINT, -- Test ratings.
    revealed BIGINT, -- Ratings in the histories from which test users were folded in.
    left_out BIGINT -- Ratings in the test file that were not scored, as training has their pair.
);

-- Accuracy and time on held-out ratings, by fold.
CREATE TABLE metrics (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    fold INTEGER, -- The fold, from 1.
    metric VARCHAR,
    value DOUBLE
);

-- Each test user's errors and list quality, summed over folds. Paired comparisons start here.
CREATE TABLE user_metrics (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    user_id VARCHAR,
    ratings BIGINT, -- Their held-out ratings; 0 for clicks without any.
    squared_error DOUBLE, -- The sum of squared errors; null where no rating is predicted.
    absolute_error DOUBLE, -- The sum of absolute errors.
    lists BIGINT, -- The folds in which their top-10 list was judged.
    ndcg DOUBLE -- The sum of nDCG@10 over those lists.
);

-- The settings of each fit, and what it adapted or switched by itself.
CREATE TABLE fits (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    fold INTEGER, -- The fold, from 1; 0 is the fit on all ratings.
    settings JSON, -- Every setting of the method, after tuning.
    notes JSON -- Sizes that were adapted, graphs that were joined, and switches made for scale.
);

-- The trials of --tune, each scored on a validation cut of the fold's training ratings.
CREATE TABLE trials (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    fold INTEGER, -- The fold, from 1; 0 is the fit on all ratings.
    trial INTEGER, -- The trial, from 1. The first has the default settings.
    settings JSON, -- The settings that were tried.
    metric VARCHAR,
    value DOUBLE,
    chosen BOOLEAN -- Whether the fit used these settings.
);

-- Methods that could not run in a genre.
CREATE TABLE skipped (
    dataset VARCHAR,
    genre VARCHAR,
    method VARCHAR,
    step VARCHAR, -- What could not be made: the embeddings, the metrics, or another study.
    reason VARCHAR -- Why, with the counts.
);

-- The best items for every user, by the method that is served and under the data set's rules.
CREATE TABLE recommendations (
    dataset VARCHAR,
    method VARCHAR, -- The method that is served. The anonymous list is popular's or trending's.
    user_id VARCHAR, -- Null in the list for anonymous visitors.
    rank INTEGER, -- 1 is the best.
    item_id VARCHAR,
    score DOUBLE, -- The method's ranking score; comparable within one user's list.
    predicted_rating DOUBLE, -- Null if the method only ranks.
    because VARCHAR[], -- The titles of the user's items that contributed most; null if the method cannot say.
    reason VARCHAR, -- A phrase to show beside the item; null if the method cannot say.
    model_version INTEGER
);

-- Every item's most similar items, by the method that is served and under the data set's rules.
CREATE TABLE similar_items (
    dataset VARCHAR,
    item_id VARCHAR,
    rank INTEGER, -- 1 is the most similar.
    similar_id VARCHAR, -- The similar item's id.
    score DOUBLE, -- The similarity; comparable within one item's list.
    model_version INTEGER
);

-- For a log of clicks or purchases, the items that share an order or a session with each item more often than by chance.
CREATE TABLE bought_together (
    dataset VARCHAR,
    item_id VARCHAR,
    rank INTEGER, -- 1 is the strongest complement.
    other_id VARCHAR, -- The complement's id.
    score DOUBLE -- The shrunk correlation between the two items' baskets, from 0 to 1.
);

-- Items as unit vectors, by the method that recommends. Compare with list_cosine_similarity.
CREATE TABLE item_embeddings (
    dataset VARCHAR,
    method VARCHAR,
    item_id VARCHAR,
    vector FLOAT[] -- The coordinates.
);

-- Where each table's rows came from. Join on dataset, and on genre and method where a table has them.
CREATE TABLE provenance (
    dataset VARCHAR,
    table_name VARCHAR, -- The table that holds the rows.
    genre VARCHAR, -- The genre; for arrivals the wave.
    method VARCHAR,
    input_hash VARCHAR, -- A hash of the ratings that went in.
    settings JSON, -- The data set's settings at the time.
    seed BIGINT, -- The seed.
    code_version VARCHAR, -- tastemap's version, and a hash of the code that made the rows.
    run_id VARCHAR, -- The Dagster run that computed the rows.
    created_at TIMESTAMP, -- When, in UTC.
    outdated BOOLEAN -- Whether that code had changed when this warehouse was built.
);
