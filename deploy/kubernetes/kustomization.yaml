# The trainer, the reader, `serve` and the console, for your own Kafka and Redis. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [trainer.yaml, reader.yaml, server.yaml, console.yaml]

patches:
  - path: common.yaml
    target: { kind: Deployment }

labels:
  - pairs: { app.kubernetes.io/name: bpr-stream }
    includeSelectors: true

images:
  - name: bpr-stream
    newName: bpr-stream # where you pushed the image
    newTag: 0.2.0

# A change here replaces the pods that use it. Passwords go in the Secret `bpr-stream`, which you create, and whose
# values win.
configMapGenerator:
  - name: bpr-stream-settings # for the trainer alone
    files: [settings.toml]
  - name: bpr-stream
    literals:
      - BPR_KAFKA__BROKERS=kafka:9092
      - BPR_REDIS__URL=redis://redis:6379
      - BPR_LOGS__FORMAT=json
      - BPR_METRICS__HOST=0.0.0.0
      - BPR_METRICS__PORT=9108
      - BPR_SERVE__HOST=0.0.0.0
      - BPR_SERVE__PORT=8000
