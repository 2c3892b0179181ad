-- Is v2 better than v1, and where? With no Python running:
--   sqlmetrics demo shop.duckdb && sqlmetrics install --db shop.duckdb
--   duckdb -readonly shop.duckdb < examples/analyst.sql

-- Each model beside the baseline. Four customers in five stay, so an accuracy of 0.8 is no feat.
SELECT model, n, accuracy, baseline_accuracy, precision, recall, f1
FROM classification_metrics('predictions', actual := 'churned', predicted := 'flagged', by := 'model');

-- v2 wins everywhere but in the west.
PIVOT (
    SELECT region, model, round(f1, 3) AS f1
    FROM classification_metrics('predictions', actual := 'churned', predicted := 'flagged',
                                by := ['region', 'model'])
) ON model IN ('v1', 'v2') USING first(f1) ORDER BY region;

-- What goes wrong there?
WITH west AS (FROM predictions WHERE model = 'v2' AND region = 'west')
FROM confusion_matrix('west', actual := 'churned', predicted := 'flagged');

-- What would each model have cost, at 10 for a needless voucher and a month's spend for a miss?
SELECT model, round(cost) AS cost, round(baseline_cost) AS cost_of_doing_nothing
FROM classification_metrics('predictions', actual := 'churned', predicted := 'flagged', by := 'model',
                            fp_cost := 10, fn_cost := 'spend');

-- And at the threshold that costs least?
SELECT model, threshold, share_flagged, round(cost) AS cost, cost_flag_all
FROM threshold_metrics('predictions', actual := 'churned', score := 'score', by := 'model',
                       best := 'cost', fp_cost := 10, fn_cost := 'spend');

-- Spend forecasts against each region's mean in the training rows.
FROM regression_metrics('predictions', actual := 'spend', predicted := 'forecast', by := 'model',
                        metrics := ['mae', 'r2'], baseline_from := 'training', baseline_by := 'region');

-- Or in your own GROUP BY.
SELECT model, plan, f1_score(churned, flagged) AS f1, mean_absolute_error(spend, forecast) AS mae
FROM predictions WHERE model <> 'rules' GROUP BY ROLLUP (model, plan) ORDER BY ALL;
