global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job holds all of a deployment's processes: the alerts look for a standby or a reader within it.
  - job_name: bpr-stream
    # By DNS, to find every container of a service: standbys, and a second model's trainer.
    dns_sd_configs:
      - names: [trainer, reader]
        type: A
        port: 9108
        refresh_interval: 5s
      # Asked less often, as the name exists only with the compose profile `serve`.
      - names: [server]
        type: A
        port: 9108
        refresh_interval: 1m
