global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: kiln
    static_configs:
      - targets: ["kiln-1:9433", "kiln-2:9433", "kiln-3:9433"]
