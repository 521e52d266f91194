<clickhouse>
    <profiles>
        <!-- 2 forbids writes, but lets Grafana's plugin set its query timeout. -->
        <reader>
            <readonly>2</readonly>
            <allow_ddl>0</allow_ddl>
        </reader>
    </profiles>
    <users>
        <grafana>
            <password from_env="CLICKHOUSE_READER_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>reader</profile>
            <grants><query>GRANT SELECT ON jobmeter.*</query></grants>
        </grafana>
    </users>
</clickhouse>
