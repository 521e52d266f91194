SELECT
    allocation_id AS "Allocation", state AS "State", started AS "Started at", ended AS "Ended or last seen",
    gpu_model AS "Model", gpus AS "GPUs", cpus AS "Cores", memory_gib AS "GiB", {{ hours() }} AS "Hours held"
FROM allocations
WHERE {{ chosen(scope) }}
ORDER BY started, allocation_id
LIMIT 500
