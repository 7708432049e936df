# Skewlight's Prometheus rules. They name no job, so any scrape configuration will do.
groups:
  - name: skewlight-models
    rules:
      # A monitor that runs with --alertmanager sends each alert to Alertmanager itself. This rule
      # is then off, so that nobody is paged twice. It stays off for an hour after that monitor
      # stops, because the alerts that the monitor sent last that long.
      - alert: SkewlightModelAlert
        expr: |
          max by (model, version, alert_id, kind, cause, feature, severity) (
            max_over_time(skewlight_alerts{state=~"open|acknowledged"}[1m])
          )
          unless on () max_over_time(skewlight_delivery_targets{kind="alertmanager"}[1h]) > 0
        annotations:
          summary: "{{ $labels.model }} {{ $labels.version }}: {{ $labels.cause }} in {{ or $labels.feature $labels.kind }}"
          description: >-
            {{ with printf "max(skewlight_changed_decisions_ratio{alert_id='%s'})" $labels.alert_id | query -}}
            {{ . | first | value | humanizePercentage }} of decisions have changed. {{ end -}}
            The alert's page says what changed and since when.
          link: "http://127.0.0.1:8642/alerts/{{ $labels.alert_id }}"

  - name: skewlight-itself
    rules:
      - alert: SkewlightRoleDown
        expr: |
          absent(skewlight_role_info{role="consumer"})
          or absent(skewlight_role_info{role="worker"})
          or absent(skewlight_role_info{role="monitor"})
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No Skewlight process has the role {{ $labels.role }}.
          description: Models are not watched until it runs again. Kafka keeps the events meanwhile.

      - alert: SkewlightWebDown
        expr: absent(skewlight_role_info{role="web"})
        for: 15m
        labels: {severity: notice}
        annotations:
          summary: No Skewlight process serves the review pages.

      - alert: SkewlightNotReady
        expr: avg_over_time(skewlight_ready[5m]) < 0.5
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Skewlight at {{ $labels.instance }} is failing.
          description: Its /readyz names the part, and its log the cause.

      - alert: SkewlightConsumersBehind
        expr: |
          sum by (topic) (skewlight_lag_messages) > 10000
          and deriv(sum by (topic) (skewlight_lag_messages)[10m:1m]) >= 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Skewlight is behind on {{ $labels.topic }}, and is not catching up.
          description: Add consumers and partitions before Kafka's retention drops what is unread.

      - alert: SkewlightIntakePaused
        expr: max(avg_over_time(skewlight_intake_paused[5m])) > 0.5
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Skewlight's intake waits for its workers.
          description: Add workers, or lower --sample-rate.

      - alert: SkewlightMonitorBehind
        expr: |
          max by (model, version) (skewlight_unmonitored_events) > 50000
          and deriv(max by (model, version) (skewlight_unmonitored_events)[10m:1m]) >= 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Alerts about {{ $labels.model }} {{ $labels.version }} are late.
          description: The monitor is too slow for the traffic.

      - alert: SkewlightSealingStopped
        expr: max(skewlight_unsealed_age_seconds) > 300
        for: 5m
        labels: {severity: page}
        annotations:
          summary: New audit records are not being sealed.
          description: The monitor's log says why. Run `skewlight audit verify`.

      - alert: SkewlightDeliveryFailing
        expr: sum by (kind) (increase(skewlight_deliveries_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Skewlight cannot deliver alerts to its {{ $labels.kind }} target.
          description: They are kept, and sent once the target answers.
