{# Use is kept by allocation for quarter hours only, so this takes each one that the range touches. #}
SELECT job_id AS "Job", name AS "Name", user AS "User", idle AS "Hours idle", efficiency AS "Efficiency", link_from, link_to
FROM (
    SELECT
        job_id, user, sum({{ hours("_idle") }}) AS idle,
        sum({{ hours("_used") }}) / nullIf(sum({{ hours("_covered") }}), 0) AS efficiency
    FROM allocation_usage
    WHERE {{ chosen(scope) }} AND job_id != '' AND time >= toStartOfFifteenMinutes($__fromTime) AND time < $__toTime
    GROUP BY job_id, user
    HAVING idle > 0
    ORDER BY idle DESC, job_id
    LIMIT 50
) AS wasteful
JOIN (SELECT job_id, name, {{ job_range() }} FROM jobs WHERE {{ chosen(["cluster"]) }}) AS named USING job_id
ORDER BY idle DESC, job_id
