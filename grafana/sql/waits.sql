{# A wait counts when it ends, as in the reports. #}
SELECT
    toInt64(count()) AS "Started",
    quantileExactInclusive(0.5)(wait_seconds) AS "Median wait",
    quantileExactInclusive(0.95)(wait_seconds) AS "95th percentile wait",
    max(wait_seconds) AS "Longest wait",
    quantileExactInclusive(0.5)(scheduling_seconds) AS "Median scheduling"
FROM jobs
WHERE {{ chosen(scope) }} AND wait_seconds IS NOT NULL AND {{ in_range("started") }}
