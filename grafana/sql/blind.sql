SELECT started AS time, ended AS timeEnd, encodeXMLComponent(concat('No polls from ', source)) AS text
FROM gaps
WHERE {{ chosen(["cluster"]) }} AND {{ touching("started", "ended") }}
GROUP BY source, started, ended
ORDER BY started DESC
LIMIT 1000
