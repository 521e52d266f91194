WITH {{ grain() }}
SELECT
    {{ measures() }}
FROM {{ windows(scope) }}
