route:
  receiver: notices
  group_by: [alertname, model, version, alert_id]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 12h
  routes:
    - matchers: ['severity="page"']
      receiver: pages

# Alerts show at http://127.0.0.1:9093 and go nowhere else until you give these a destination:
#   - name: pages
#     webhook_configs: [{url: "https://example.org/hook"}]
receivers:
  - name: pages
  - name: notices
