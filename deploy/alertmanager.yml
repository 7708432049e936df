# Compose puts skewlight.tmpl beside this file. `skewlight dashboards export` also writes it.
templates: ["*.tmpl"]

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
#     pagerduty_configs:
#       - routing_key: YOUR-INTEGRATION-KEY
#         description: '{{ template "skewlight.title" . }}'
#         client: Skewlight
#         client_url: '{{ template "skewlight.link" . }}'
#         details: {summary: '{{ template "skewlight.text" . }}'}
#   - name: notices
#     slack_configs:
#       - api_url: YOUR-WEBHOOK-URL
#         send_resolved: true
#         title: '{{ template "skewlight.title" . }}'
#         title_link: '{{ template "skewlight.link" . }}'
#         text: '{{ template "skewlight.slack.text" . }}'
receivers:
  - name: pages
  - name: notices
