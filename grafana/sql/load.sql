{# Every bucket has a row: nothing held is 0, and nothing sampled is NULL. The limit is as at its start. #}
WITH {{ buckets() }}
{%- if limit %},
    (
        SELECT groupArray((
            toInt64(started), toInt64(ended),
            if(kind = 'unavailable', -1, 1) * {{ of_resource("gpus", "cpus", "memory_gib") }}
        ))
        FROM capacity
        WHERE {{ "kind = 'quota'" if "vc" in scope else "kind != 'quota'" }} AND {{ chosen(scope) }}
            AND {{ touching("started", "ended") }}
    ) AS limits
{%- endif %}
SELECT
    toDateTime(at_s) AS "Time",
    held * {{ per_hour() }} AS "Held",
    used * {{ per_hour() }} AS "Used"
{%- if limit %},
    arrayReduce('sumOrNull', arrayMap(l -> if(l.1 <= at_s AND at_s < l.2, l.3, NULL), limits)) AS "{{ limit }}"
{%- endif %}
FROM (SELECT greatest(begin_s, arrayJoin(range(origin_s, if(end_s > begin_s, end_s, origin_s), bucket_s))) AS at_s) AS grid
LEFT JOIN (
    SELECT toInt64({{ bucket() }}) AS at_s, sum({{ hours() }}) AS held, sum({{ hours("_used") }}) AS used
    FROM {{ windows(scope, days="by_day") }}
    WHERE toInt64(time) < end_s
    GROUP BY at_s
) AS sums USING at_s
ORDER BY at_s
