WITH {{ grain() }}
SELECT
    sum({{ hours() }}) AS "Hours held",
    sum({{ hours("_used") }}) AS "Hours used",
    sum({{ hours("_idle") }}) AS "Hours idle",
    {{ ratios() }},
    sum(jobs_submitted) AS "Submitted",
    sum(jobs_failed) AS "Failed"
FROM {{ windows(scope) }}
