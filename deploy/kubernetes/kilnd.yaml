# The autoscaler sets the number of replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kiln
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kiln}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kiln}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9433"
    spec:
      automountServiceAccountToken: false
      # The service would otherwise fill the environment with KILN_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      nodeSelector: {kubernetes.io/arch: amd64}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kiln}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kilnd
          image: kiln
          args: [--config, /etc/kiln/kilnd.toml]
          env:
            - name: KILN_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: {name: kiln, key: cluster-secret}
            - name: KILN_CLUSTER_PASSWORD
              valueFrom:
                secretKeyRef: {name: kiln, key: valkey-password}
          ports:
            - {name: grpc, containerPort: 7433}
            - {name: http, containerPort: 9433}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 10Gi}
            limits: {cpu: "4", memory: 8Gi, ephemeral-storage: 11Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/kiln, readOnly: true}
            - {name: cache, mountPath: /var/cache/kiln}
      volumes:
        - name: settings
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: kiln}
              - secret:
                  name: kiln
                  items:
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
                    - {key: tokens.toml, path: tokens.toml}
        # A new pod refills it from the cluster cache.
        - name: cache
          emptyDir: {sizeLimit: 10Gi}
---
# Headless, so that its name gives a client every ready daemon to fail over between.
apiVersion: v1
kind: Service
metadata:
  name: kiln
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: kiln}
  ports:
    - {name: grpc, port: 7433, targetPort: grpc}
    - {name: http, port: 9433, targetPort: http}
