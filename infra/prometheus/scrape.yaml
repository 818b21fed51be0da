global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: scopefuse
    authorization:
      # The token that `scopefuse keys create --admin` prints.
      credentials_file: /etc/prometheus/scopefuse-token
    # One address only: every replica answers with the sum over all, so a target for each pod would multiply it.
    static_configs:
      - targets: ["scopefuse-serve-svc:8000"] # 127.0.0.1:8000 on Compose's host
