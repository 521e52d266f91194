-- The whole hours that cover `spans`.
SELECT DISTINCT
    cluster, intDiv(first_at, 3600000) * 3600000 AS start_at, (intDiv(last_at, 3600000) + 1) * 3600000 AS end_at
FROM spans
