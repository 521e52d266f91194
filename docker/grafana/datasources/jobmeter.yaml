apiVersion: 1
datasources:
  - name: jobmeter
    uid: jobmeter
    type: grafana-clickhouse-datasource
    isDefault: true
    jsonData:
      host: clickhouse
      port: 9000
      protocol: native
      username: grafana
      defaultDatabase: jobmeter
    secureJsonData:
      password: $CLICKHOUSE_READER_PASSWORD
