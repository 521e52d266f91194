{# The ten largest keep their names, so that the legend stays readable and the stack still adds up. #}
WITH {{ buckets() }}
SELECT toDateTime(at_s) AS "Time", if(place <= 10, toString(owner), '(others)') AS name, sum(held) * {{ per_hour() }} AS amount
FROM (
    SELECT *, dense_rank() OVER (ORDER BY total DESC, owner) AS place
    FROM (
        SELECT {{ bucket() }} AS at_s, {{ by }} AS owner, sum({{ hours() }}) AS held, sum(held) OVER (PARTITION BY owner) AS total
        FROM {{ windows(scope, by == "user", "by_day") }}
        WHERE toInt64(time) < end_s
        GROUP BY at_s, owner
        HAVING held > 0
    )
)
GROUP BY at_s, name
ORDER BY at_s, name
