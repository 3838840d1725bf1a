# One replica with no disk: the daemons go on alone while it is away, and then refill it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: valkey
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: valkey}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9.0-alpine
          command: [valkey-server]
          args: [/etc/valkey/valkey.conf, --save, "", --maxmemory, 1gb, --maxmemory-policy, allkeys-lru]
          ports:
            - {name: valkey, containerPort: 6379}
          livenessProbe:
            tcpSocket: {port: valkey}
          readinessProbe:
            tcpSocket: {port: valkey}
          resources:
            requests: {cpu: 100m, memory: 1536Mi}
            limits: {cpu: "1", memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: password, mountPath: /etc/valkey, readOnly: true}
      volumes:
        - name: password
          secret:
            secretName: kiln
            defaultMode: 288 # 0440
            items:
              - {key: valkey.conf, path: valkey.conf}
---
apiVersion: v1
kind: Service
metadata:
  name: valkey
spec:
  selector: {app.kubernetes.io/name: valkey}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
