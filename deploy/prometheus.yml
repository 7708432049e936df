global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [/data/provisioned/prometheus/rules.yml]

alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]

scrape_configs:
  - job_name: skewlight
    # Compose gives a service's name the address of each of its replicas.
    dns_sd_configs:
      - {names: [consumer, worker, worker-gpu, monitor, web], type: A, port: 8642}
