{# Grafana drops a linked value that is not on offer. Use with no job is only ever (unassigned). #}
SELECT name FROM (
    SELECT DISTINCT toString({{ by }}) AS name FROM jobs WHERE {{ chosen(scope) }}
    UNION DISTINCT
    SELECT DISTINCT toString({{ by }}) FROM allocations WHERE {{ chosen(scope) }}
    UNION DISTINCT
    SELECT '(unassigned)'
)
ORDER BY name = '(unassigned)', name
