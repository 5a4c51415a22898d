# A tier of Levee that all applications share, at levee:6380.
# docs/install.md says what to fill in.
apiVersion: v1
kind: ConfigMap
metadata:
  name: levee
data:
  levee.yaml: |
    listen: 0.0.0.0:6380
    admin: 0.0.0.0:9380
    shutdown_delay: 10s # until every node has taken the pod out of the Service
    log: {format: json}
    redis:
      url: "redis://:${file:/run/secrets/levee/redis-password}@redis:6379"
    mysql:
      dsn: "levee:${file:/run/secrets/levee/mysql-password}@tcp(mysql:3306)/shop"
    rules:
      - name: shop
        key: "cache:shop:{id}"
        table: shop
        columns: [id, name, address]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: levee
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: levee}
  template:
    metadata:
      labels: {app.kubernetes.io/name: levee}
    spec:
      automountServiceAccountToken: false
      # shutdown_delay, then up to 10 seconds for the commands under way.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: levee}
      containers:
        - name: levee
          image: levee:dev
          ports:
            - {name: redis, containerPort: 6380}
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
            requests: {cpu: 500m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: levee-config, mountPath: /etc/levee, readOnly: true}
            - {name: levee-passwords, mountPath: /run/secrets/levee, readOnly: true}
      volumes:
        - name: levee-config
          configMap: {name: levee}
        - name: levee-passwords
          secret: {secretName: levee}
---
# The admin port has no login, so it is left out.
apiVersion: v1
kind: Service
metadata:
  name: levee
spec:
  selector: {app.kubernetes.io/name: levee}
  ports:
    - {name: redis, port: 6380, targetPort: redis}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: levee
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: levee}
