WITH {{ grain() }}
SELECT
    {{ by }} AS "{{ heading }}",
    {{ measures() }}
FROM {{ windows(scope, by == "user") }}
GROUP BY {{ by }}
ORDER BY "Hours held" DESC, {{ by }}
LIMIT 500
