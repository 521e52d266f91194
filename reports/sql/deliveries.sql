SELECT series, recipient, item, min(sent_at) AS sent_at
FROM deliveries
WHERE series IN {series:Array(String)}
GROUP BY series, recipient, item
