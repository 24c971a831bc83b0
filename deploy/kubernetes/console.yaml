# It needs BPR_CONSOLE__TOKEN in the Secret. To open it: kubectl port-forward service/bpr-stream-console 8080
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bpr-stream-console
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/component: console }
  template:
    metadata:
      labels: { app.kubernetes.io/component: console }
    spec:
      containers:
        - name: bpr-stream
          args: [console]
          env:
            - { name: BPR_CONSOLE__HOST, value: 0.0.0.0 }
            - { name: BPR_CONSOLE__PORT, value: "8080" }
          ports:
            - { name: http, containerPort: 8080 }
          # It is ready with no model and no Redis too, as its overview then says what is wrong.
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: bpr-stream-console
spec:
  selector: { app.kubernetes.io/component: console }
  ports:
    - { name: http, port: 8080, targetPort: http }
