-- Random numbers come from MD5, so that they are the same on every machine and DuckDB version.
CREATE TEMP MACRO uniform(id, stream) AS
    (CAST('0x' || left(md5(id || stream), 8) AS BIGINT) + 0.5) / 4294967296;
CREATE TEMP MACRO normal(id, stream) AS
    sqrt(-2 * ln(uniform(id, stream))) * cos(2 * pi() * uniform(id, stream || ' angle'));
CREATE TEMP MACRO logistic(x) AS 1 / (1 + exp(-x));

CREATE TEMP TABLE customers AS
SELECT
    id AS customer_id,
    ['north', 'south', 'east', 'west'][1 + CAST(floor(4 * uniform(id, 'region')) AS INTEGER)] AS region,
    if(uniform(id, 'plan') < 0.3, 'delivery', 'in store') AS plan,
    TIMESTAMP '2024-01-01' + to_minutes(CAST(floor(90 * 1440 * uniform(id, 'time')) AS BIGINT)) AS scored_at,
    2.4 * normal(id, 'risk') AS risk,
    uniform(id, 'churn') < logistic(risk - 2.5) AS churned,
    exp(5.3 + 0.4 * normal(id, 'habit')) AS expected_spend,
    round(expected_spend * exp(0.15 * normal(id, 'spend')), 2) AS spend,
    round(expected_spend * exp(0.15 * normal(id, 'last month')), 2) AS last_month_spend
FROM range(1, 12001) AS ids(id);

CREATE TABLE training AS
SELECT customer_id, region, plan, churned, spend FROM customers WHERE customer_id > 9000;

-- `correlation` is between a model's estimate and the true risk. v2's is lower in the west, and rules has none.
CREATE TABLE predictions AS
WITH estimates AS (
    SELECT *,
        CASE WHEN model = 'rules' THEN 0 WHEN model = 'v1' THEN 0.7 WHEN region = 'west' THEN 0.6 ELSE 0.97 END
            AS correlation,
        correlation * risk + 2.4 * sqrt(1 - correlation * correlation) * normal(customer_id, model) AS estimated_risk
    FROM customers, (VALUES ('rules'), ('v1'), ('v2')) AS models(model)
    WHERE customer_id <= 9000
)
SELECT
    row_number() OVER (ORDER BY scored_at, customer_id, model) AS prediction_id,
    customer_id, model, region, plan, scored_at, churned,
    round(logistic(estimated_risk - 2.5), 4) AS score,
    score >= 0.5 AS flagged,
    spend,
    round(CASE model
        WHEN 'rules' THEN 215 + 30 * normal(customer_id, 'rules spend')
        WHEN 'v1' THEN expected_spend * exp(0.2 * normal(customer_id, 'v1 spend'))
        ELSE expected_spend * exp(0.06 * normal(customer_id, 'v2 spend'))
    END, 2) AS forecast,
    last_month_spend
FROM estimates
ORDER BY prediction_id;

-- The same labels as they would reach a warehouse: in a table of their own, and up to a week late.
CREATE TABLE outcomes AS
SELECT customer_id, churned, spend, CAST(scored_at AS DATE) + CAST(7 * uniform(customer_id, 'delay') AS INTEGER) AS known_on
FROM customers WHERE customer_id <= 9000 AND known_on < DATE '2024-03-31'
ORDER BY known_on, customer_id;
