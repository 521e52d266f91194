WITH {{ grain() }}
SELECT
    {{ by }} AS "{{ heading }}",
    sum({{ hours() }}) AS "Hours held",
    sum({{ hours("_used") }}) AS "Hours used",
    sum({{ hours("_idle") }}) AS "Hours idle",
    {{ ratios() }},
    sum(jobs_submitted) AS "Submitted",
    sum(jobs_failed) AS "Failed"
FROM {{ windows(scope, by == "user") }}
GROUP BY {{ by }}
ORDER BY "Hours held" DESC, {{ by }}
LIMIT 500
