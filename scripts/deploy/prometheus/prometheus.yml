# The least that Prometheus needs for ncclbpf. docs/fleet.md has the set-up.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - ncclbpf.rules.yml

scrape_configs:
  - job_name: ncclbpf
    static_configs:
      - targets: ["127.0.0.1:9757"]
