-- The lists that `serve --record` has returned, one row for each reply.
CREATE TABLE impressions (
    dataset VARCHAR,
    request_id VARCHAR, -- The id in the reply.
    shown_at TIMESTAMP, -- When it was returned, in UTC.
    route VARCHAR, -- recommend or similar.
    user_id VARCHAR, -- The request's user; null for an anonymous request.
    method VARCHAR, -- The method that made the list.
    version VARCHAR, -- The version in the reply.
    experiment VARCHAR, -- The name of the experiment that the user was in, if any.
    arms VARCHAR, -- The experiment's shares at the time, as JSON.
    arm VARCHAR, -- The method that the user was assigned to.
    first_rank INTEGER, -- The rank of the first item: 1, unless the request had an offset.
    item_ids VARCHAR[] -- The items, best first.
);

-- The events that were posted to the server, each once.
CREATE TABLE recorded_events (
    dataset VARCHAR,
    event_id VARCHAR, -- The id that the sender gave it.
    user_id VARCHAR,
    item_id VARCHAR,
    session_id VARCHAR, -- The session or order, if given.
    request_id VARCHAR, -- The impression that led to it, if given.
    event VARCHAR, -- The name of the event, if given.
    kind VARCHAR, -- What the name means: view, like, cart, purchase, return, other or unknown.
    weight DOUBLE, -- Its weight in the data set: negative for a return, and 0 if it is only measured.
    quantity DOUBLE, -- The number of units.
    rating DOUBLE, -- The rating, if given.
    revenue DOUBLE, -- The money that it earned; negative for a return.
    rated_at TIMESTAMP, -- The time that the sender gave, in UTC.
    received_at TIMESTAMP -- When the server received it, in UTC.
);

-- Each experiment's metrics by arm. The intervals hold however often they are read.
CREATE TABLE experiment_metrics (
    dataset VARCHAR,
    experiment VARCHAR, -- The experiment's name.
    arms VARCHAR, -- Its shares, as JSON. A change of shares starts a separate count.
    started_at TIMESTAMP, -- The time of its first list, in UTC.
    ended_at TIMESTAMP, -- The time of its latest list, in UTC.
    arm VARCHAR, -- The method that these users were assigned to.
    is_control BOOLEAN, -- Whether it is the first arm, with which the others are compared.
    share DOUBLE, -- The fraction of users that the arm should have.
    users BIGINT, -- Users who were shown a list.
    lists BIGINT, -- Lists that were shown.
    metric VARCHAR, -- click_rate, conversion or revenue_per_user.
    value DOUBLE,
    low DOUBLE, -- With high, a 95% interval for the value.
    high DOUBLE, -- The upper end of that interval.
    difference DOUBLE, -- The value less the control's; null for the control.
    difference_low DOUBLE, -- With difference_high, an interval. All such intervals hold together at 95%.
    difference_high DOUBLE, -- The upper end of that interval.
    is_winner BOOLEAN, -- Whether the arm beats every other in this metric.
    split_p_value DOUBLE, -- The p-value of the arms' user counts, given their shares.
    uneven_split BOOLEAN -- Whether that is below 0.001. No winner is then named.
);

-- One row for each arm of each experiment, with 95% intervals that hold however often they are read.
CREATE VIEW experiment_results AS
SELECT
    dataset,
    experiment, -- The experiment's name.
    arm, -- The method that these users were assigned to.
    users, -- Users who were shown a list.
    lists, -- Lists that were shown.
    max(value) FILTER (metric = 'click_rate') AS click_rate, -- The fraction of lists that an event named by request_id.
    max(low) FILTER (metric = 'click_rate') AS click_rate_low, -- The lower end of its interval.
    max(high) FILTER (metric = 'click_rate') AS click_rate_high, -- The upper end of its interval.
    max(value) FILTER (metric = 'conversion') AS conversion, -- The fraction of users who bought after their first list.
    max(low) FILTER (metric = 'conversion') AS conversion_low, -- The lower end of its interval.
    max(high) FILTER (metric = 'conversion') AS conversion_high, -- The upper end of its interval.
    max(value * users) FILTER (metric = 'revenue_per_user') AS revenue, -- The arm's total, net of returns.
    max(value) FILTER (metric = 'revenue_per_user') AS revenue_per_user, -- That total divided by users.
    max(low) FILTER (metric = 'revenue_per_user') AS revenue_per_user_low, -- The lower end of its interval.
    max(high) FILTER (metric = 'revenue_per_user') AS revenue_per_user_high, -- The upper end of its interval.
    bool_or(is_winner) AS winner, -- Whether the arm beats every other in some metric.
    string_agg(metric, ', ' ORDER BY metric) FILTER (is_winner) AS wins_in, -- Those metrics.
    uneven_split, -- Whether the user counts contradict the shares. No winner is then named.
    share, -- The fraction of users that the arm should have.
    arms, -- All the shares, as JSON. A change of shares starts a separate count.
    started_at, -- The time of the experiment's first list, in UTC.
    ended_at -- The time of its latest list, in UTC.
FROM experiment_metrics
GROUP BY dataset, experiment, arms, arm, is_control, users, lists, uneven_split, share, started_at, ended_at
ORDER BY dataset, started_at DESC, is_control DESC, arm;
