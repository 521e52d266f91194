apiVersion: 1
providers:
  - name: jobmeter
    type: file
    folder: jobmeter
    options:
      path: /dashboards
