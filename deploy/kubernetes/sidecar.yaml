# Levee in each of the application's pods. Needs Kubernetes 1.29 or later.
# docs/install.md says what to fill in.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-levee
data:
  levee.yaml: |
    listen: 127.0.0.1:6380
    admin: 0.0.0.0:9380 # the probes come to the pod's address
    log: {format: json}
    redis:
      url: "redis://:${file:/run/secrets/levee/redis-password}@redis:6379"
    mysql:
      dsn: "levee:${file:/run/secrets/levee/mysql-password}@tcp(mysql:3306)/shop"
      # Each pod has these budgets to itself.
      max_conns: 6
      max_qps: 1000
    rules:
      - name: shop
        key: "cache:shop:{id}"
        table: shop
        columns: [id, name, address]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: shop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shop}
    spec:
      initContainers:
        - name: levee
          image: levee:dev
          # Starts before the application, and stops after it.
          restartPolicy: Always
          ports:
            - {name: levee-admin, containerPort: 9380}
          startupProbe:
            httpGet: {path: /healthz, port: levee-admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: levee-admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: levee-admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: levee-config, mountPath: /etc/levee, readOnly: true}
            - {name: levee-passwords, mountPath: /run/secrets/levee, readOnly: true}
      containers:
        - name: shop
          image: your-application
          env:
            - {name: REDIS_HOST, value: 127.0.0.1}
            - {name: REDIS_PORT, value: "6380"}
      volumes:
        - name: levee-config
          configMap: {name: shop-levee}
        - name: levee-passwords
          secret: {secretName: levee}
