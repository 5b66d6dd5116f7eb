global:
  scrape_interval: 5s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: gemmd
    static_configs:
      - targets: [gemmd:9464]
