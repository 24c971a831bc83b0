# What the Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  # A new trainer or reader takes over, and the old one stands by. So the old pod stays until the new one is ready, and
  # goes on working if the new one cannot start.
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  progressDeadlineSeconds: 900
  template:
    spec:
      terminationGracePeriodSeconds: 20 # a service stops within 10 seconds, and the server waits 5 before that
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: bpr-stream
          image: bpr-stream
          envFrom:
            - configMapRef: { name: bpr-stream }
            - secretRef: { name: bpr-stream }
          ports:
            - { name: metrics, containerPort: 9108 }
          # The requests are the first row of the sizing table in docs/scaling.md. The limit is for a model that has
          # grown to the default limits.max_users and limits.max_items.
          resources:
            requests: { cpu: "1", memory: 720Mi }
            limits: { memory: 5Gi }
          # Not /readyz, which fails while there is no model, Kafka or Redis. A restart would mend none of those.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          # Patient, as a process that is compiling or loading can be slow to answer.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp } # for compiled kernels and temporary files
      volumes:
        - name: tmp
          emptyDir: { sizeLimit: 1Gi }
