-- History in format 1, with the rows that it came from. Users have such files: never edit this one.
CREATE TABLE predictions AS SELECT i AS id, DATE '2024-01-01' + CAST(i // 12 AS INTEGER) AS day,
    ['north', NULL][i % 2 + 1] AS region, i * 7 % 10 / 10 AS score, 1 + i % 3 AS w,
    CAST(i * i % 11 AS DOUBLE) AS spend, CAST(i % 7 AS DOUBLE) AS forecast
FROM range(24) AS ids(i);
CREATE TABLE outcomes AS SELECT id, id % 3 = 0 OR score > 0.7 AS actual FROM predictions WHERE id <> 5;

CREATE SCHEMA sqlmetrics;

CREATE TABLE sqlmetrics.churn__v1 ("by_region" VARCHAR, "period" DATE, "actual" BOOLEAN, "predicted" BOOLEAN, "n" BIGINT, "n_skipped" BIGINT, "weight" DOUBLE, "squared_weight" DOUBLE, "n_in_part" BIGINT, "roc_auc" DOUBLE, "brier" DOUBLE, "variance_of_roc_auc" DOUBLE, "variance_of_brier" DOUBLE, "baseline_roc_auc" DOUBLE, "baseline_brier" DOUBLE, "n_matched" BIGINT, "purged" BOOLEAN);
INSERT INTO sqlmetrics.churn__v1 VALUES
('north', '2024-01-01', FALSE, FALSE, 2, 0, '5.0', '13.0', 6, '0.59375', '0.2733333333333333', '0.1111049107142857', '0.01174406130268199', '0.5', '0.22222222222222224', 6, FALSE),
('north', '2024-01-01', FALSE, TRUE, 1, 0, '3.0', '9.0', 6, '0.59375', '0.2733333333333333', '0.1111049107142857', '0.01174406130268199', '0.5', '0.22222222222222224', 6, FALSE),
('north', '2024-01-01', TRUE, FALSE, 2, 0, '2.0', '2.0', 6, '0.59375', '0.2733333333333333', '0.1111049107142857', '0.01174406130268199', '0.5', '0.22222222222222224', 6, FALSE),
('north', '2024-01-01', TRUE, TRUE, 1, 0, '2.0', '4.0', 6, '0.59375', '0.2733333333333333', '0.1111049107142857', '0.01174406130268199', '0.5', '0.22222222222222224', 6, FALSE),
(NULL, '2024-01-01', FALSE, TRUE, 2, 0, '5.0', '13.0', 5, '0.5', '0.41888888888888887', '0.15', '0.014395539625647153', '0.5', '0.2469135802469136', 5, FALSE),
(NULL, '2024-01-01', TRUE, FALSE, 2, 0, '2.0', '2.0', 5, '0.5', '0.41888888888888887', '0.15', '0.014395539625647153', '0.5', '0.2469135802469136', 5, FALSE),
(NULL, '2024-01-01', TRUE, TRUE, 1, 0, '2.0', '4.0', 5, '0.5', '0.41888888888888887', '0.15', '0.014395539625647153', '0.5', '0.2469135802469136', 5, FALSE),
(NULL, '2024-01-01', NULL, NULL, 0, 1, NULL, '9.0', 5, '0.5', '0.41888888888888887', '0.15', '0.014395539625647153', '0.5', '0.2469135802469136', 5, FALSE),
('north', '2024-01-02', FALSE, FALSE, 3, 0, '7.0', '17.0', 6, '0.9714285714285714', '0.08666666666666667', '0.00248542274052478', '0.0017026819923371649', '0.5', '0.2430555555555555', 6, FALSE),
('north', '2024-01-02', TRUE, FALSE, 1, 0, '1.0', '1.0', 6, '0.9714285714285714', '0.08666666666666667', '0.00248542274052478', '0.0017026819923371649', '0.5', '0.2430555555555555', 6, FALSE),
('north', '2024-01-02', TRUE, TRUE, 2, 0, '4.0', '10.0', 6, '0.9714285714285714', '0.08666666666666667', '0.00248542274052478', '0.0017026819923371649', '0.5', '0.2430555555555555', 6, FALSE),
(NULL, '2024-01-02', FALSE, FALSE, 3, 0, '7.0', '17.0', 6, '1.0', '0.05000000000000001', '0.0', '0.0007172413793103448', '0.5', '0.2430555555555555', 6, FALSE),
(NULL, '2024-01-02', TRUE, TRUE, 3, 0, '5.0', '11.0', 6, '1.0', '0.05000000000000001', '0.0', '0.0007172413793103448', '0.5', '0.2430555555555555', 6, FALSE);

CREATE TABLE sqlmetrics.evaluations ("name" VARCHAR, "version" INTEGER, "is_current" BOOLEAN, "task" VARCHAR, "definition" VARCHAR, "arguments" VARCHAR, "folder" VARCHAR, "stored_metrics" VARCHAR[], "refreshed_at" TIMESTAMP, "run_id" VARCHAR);
INSERT INTO sqlmetrics.evaluations VALUES
('churn', 1, TRUE, 'classification', '{"actual": "actual", "by": ["region"], "date": "day", "key": ["id"], "labels": "outcomes", "score": ["score"], "source": "predictions", "task": "classification", "threshold": 0.5, "timezone": "utc", "weight": "w"}', '{"source": "predictions", "labels": "outcomes", "key": "id", "score": "score", "weight": "w", "by": ["region"], "date": "day", "metrics": ["f1", "roc_auc", "brier"], "ci": 0.95}', '/srv/churn', ['brier', 'ci', 'roc_auc'], '2024-01-03 00:00:00', 'ed0e394c3a604f7f87d9ffb75c4cd086'),
('spend', 1, TRUE, 'regression', '{"actual": "spend", "date": "day", "predicted": ["forecast", "score"], "source": "predictions", "task": "regression", "timezone": "utc"}', '{"source": "predictions", "actual": "spend", "predicted": ["forecast", "score"], "date": "day"}', '/srv/churn', ['mae', 'mse', 'r2', 'rmse'], '2024-01-03 00:00:00', 'ed0e394c3a604f7f87d9ffb75c4cd086');

CREATE TABLE sqlmetrics.format ("version" INTEGER);
INSERT INTO sqlmetrics.format VALUES
(1);

CREATE TABLE sqlmetrics.log ("run_id" VARCHAR, "started_at" TIMESTAMP WITH TIME ZONE, "as_of" TIMESTAMP, "evaluation" VARCHAR, "version" INTEGER, "step" VARCHAR, "outcome" VARCHAR, "definition" JSON, "since" DATE, "until" DATE, "n" BIGINT, "n_skipped" BIGINT, "message" VARCHAR, "groups" JSON);
INSERT INTO sqlmetrics.log VALUES
('ed0e394c3a604f7f87d9ffb75c4cd086', '2027-01-02 19:22:10.179097+00:00', '2024-01-03 00:00:00', 'churn', 1, 'refresh', 'done', '{"actual": "actual", "by": ["region"], "date": "day", "key": ["id"], "labels": "outcomes", "score": ["score"], "source": "predictions", "task": "classification", "threshold": 0.5, "timezone": "utc", "weight": "w"}', NULL, '2024-01-03', 23, 1, '2 days changed.', '[]'),
('ed0e394c3a604f7f87d9ffb75c4cd086', '2027-01-02 19:22:10.179097+00:00', '2024-01-03 00:00:00', 'churn', 1, 'check', 'passed', '{"check": "f1 > 0"}', '2023-12-27', '2024-01-03', 23, 1, '', '[]'),
('ed0e394c3a604f7f87d9ffb75c4cd086', '2027-01-02 19:22:10.179097+00:00', '2024-01-03 00:00:00', 'spend', 1, 'refresh', 'done', '{"actual": "spend", "date": "day", "predicted": ["forecast", "score"], "source": "predictions", "task": "regression", "timezone": "utc"}', NULL, '2024-01-03', 48, 0, '2 days changed.', '[]');

CREATE TABLE sqlmetrics.spend__v1 ("model" BIGINT, "period" DATE, "n" BIGINT, "n_skipped" BIGINT, "weight" DOUBLE, "mean_actual" DOUBLE, "deviation" DOUBLE, "squared_deviation" DOUBLE, "deviation_to_the_3" DOUBLE, "deviation_to_the_4" DOUBLE, "squared_error_by_deviation" DOUBLE, "squared_error_by_squared_deviation" DOUBLE, "sum_for_mae" DOUBLE, "sum_for_baseline_mae" DOUBLE, "sum_for_mse" DOUBLE, "sum_for_baseline_mse" DOUBLE, "sum_for_bias" DOUBLE, "sum_for_baseline_bias" DOUBLE, "sum_for_mae_squared" DOUBLE, "sum_for_mse_squared" DOUBLE, "sum_for_bias_squared" DOUBLE, "n_matched" BIGINT, "purged" BOOLEAN);
INSERT INTO sqlmetrics.spend__v1 VALUES
(1, '2024-01-01', 12, 0, '12.0', '3.6666666666666665', '2.6645352591003757e-15', '102.66666666666667', '171.1111111111112', '2087.5555555555557', '492.6666666666667', '3140.8888888888896', '35.0', '28.000000000000004', '167.0', '102.66666666666667', '-13.0', '-2.6645352591003757e-15', '167.0', '6419.0', '167.0', 0, FALSE),
(2, '2024-01-01', 12, 0, '12.0', '3.6666666666666665', '2.6645352591003757e-15', '102.66666666666667', '171.1111111111112', '2087.5555555555557', '839.4933333333335', '4344.931111111113', '40.2', '28.000000000000004', '226.54000000000002', '102.66666666666667', '-38.8', '-2.6645352591003757e-15', '226.54000000000002', '12303.837400000002', '226.54000000000002', 0, FALSE),
(1, '2024-01-02', 12, 0, '12.0', '3.75', '0.0', '96.25', '177.375', '1894.234375', '478.5', '2851.375', '30.0', '27.0', '142.0', '96.25', '-10.0', '0.0', '142.0', '7366.0', '142.0', 0, FALSE),
(2, '2024-01-02', 12, 0, '12.0', '3.75', '0.0', '96.25', '177.375', '1894.234375', '794.4449999999999', '4022.0187499999993', '40.8', '27.0', '227.41999999999996', '96.25', '-40.0', '0.0', '227.41999999999996', '11604.142999999996', '227.41999999999996', 0, FALSE);
