rule_files: [../../skewlight/dashboards/static/rules.yml]
evaluation_interval: 1m

tests:
  - name: a healthy deployment raises nothing, nor does one that is catching up
    interval: 1m
    input_series:
      - {series: 'skewlight_role_info{role="consumer"}', values: 1x60}
      - {series: 'skewlight_role_info{role="worker"}', values: 1x20 stale _ _ 1x40}
      - {series: 'skewlight_role_info{role="monitor"}', values: 1x60}
      - {series: 'skewlight_role_info{role="web"}', values: 1x60}
      - {series: 'skewlight_ready{instance="a"}', values: 0 0 1x58}
      - {series: 'skewlight_lag_messages{topic="t"}', values: 900000-10000x60}
      - {series: 'skewlight_unmonitored_events{model="m", version="1"}', values: 900000-10000x60}
      - {series: skewlight_intake_paused, values: 0x10 1x4 0x46}
      - {series: skewlight_unsealed_age_seconds, values: 1x60}
      - {series: 'skewlight_deliveries_total{kind="webhook", outcome="failed"}', values: 0x10 3x50}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: each failure of Skewlight itself raises its own alert
    interval: 1m
    input_series:
      - {series: 'skewlight_role_info{role="consumer"}', values: 1x40}
      - {series: 'skewlight_role_info{role="worker"}', values: 1x10 stale}
      - {series: 'skewlight_role_info{role="monitor"}', values: 1x40}
      - {series: 'skewlight_ready{instance="a"}', values: 1x10 0x30}
      - {series: 'skewlight_lag_messages{topic="t", instance="a"}', values: 6000+10x40}
      - {series: 'skewlight_lag_messages{topic="t", instance="b"}', values: 6000x40}
      - {series: 'skewlight_unmonitored_events{model="m", version="1"}', values: 0+9000x40}
      - {series: skewlight_intake_paused, values: 1x40}
      - {series: skewlight_unsealed_age_seconds, values: 0+60x40}
      - {series: 'skewlight_deliveries_total{kind="webhook", outcome="failed"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (alertname, severity, role) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SkewlightRoleDown", severity="page", role="worker"}', value: 1}
          - {labels: '{alertname="SkewlightWebDown", severity="notice", role="web"}', value: 1}
          - {labels: '{alertname="SkewlightNotReady", severity="page"}', value: 1}
          - {labels: '{alertname="SkewlightConsumersBehind", severity="page"}', value: 1}
          - {labels: '{alertname="SkewlightIntakePaused", severity="page"}', value: 1}
          - {labels: '{alertname="SkewlightMonitorBehind", severity="page"}', value: 1}
          - {labels: '{alertname="SkewlightSealingStopped", severity="page"}', value: 1}
          - {labels: '{alertname="SkewlightDeliveryFailing", severity="page"}', value: 1}

  - name: two replicas make one alert, which outlasts an acknowledgement and ends with a silence
    interval: 1m
    input_series:
      - series: 'skewlight_alerts{instance="a", model="m", version="1", alert_id="7", kind="skew", cause="break", feature="f", severity="page", state="open"}'
        values: 1x5 stale
      - series: 'skewlight_alerts{instance="b", model="m", version="1", alert_id="7", kind="skew", cause="break", feature="f", severity="page", state="open"}'
        values: 1x5 stale
      - series: 'skewlight_alerts{instance="a", model="m", version="1", alert_id="7", kind="skew", cause="break", feature="f", severity="page", state="acknowledged"}'
        values: _x6 1x5 stale
      - series: 'skewlight_alerts{instance="a", model="m", version="1", alert_id="7", kind="skew", cause="break", feature="f", severity="page", state="silenced"}'
        values: _x12 1x5
      - {series: 'skewlight_changed_decisions_ratio{instance="a", alert_id="7"}', values: 0.25x15}
    alert_rule_test:
      - &fires
        alertname: SkewlightModelAlert
        eval_time: 3m
        exp_alerts:
          - exp_labels: {model: m, version: "1", alert_id: "7", kind: skew, cause: break, feature: f, severity: page}
            exp_annotations:
              summary: "m 1: break in f"
              description: 25% of decisions have changed. The alert's page says what changed and since when.
              link: http://127.0.0.1:8642/alerts/7
      - {<<: *fires, eval_time: 9m}
      - {alertname: SkewlightModelAlert, eval_time: 15m}

  - name: an alert that the monitor sends itself is not sent again, even while it restarts
    interval: 1m
    input_series:
      - series: 'skewlight_alerts{model="m", version="1", alert_id="7", kind="skew", cause="break", feature="f", severity="page", state="open"}'
        values: 1x30
      - {series: 'skewlight_delivery_targets{kind="alertmanager"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: SkewlightModelAlert, eval_time: 3m}
      - {alertname: SkewlightModelAlert, eval_time: 20m}
