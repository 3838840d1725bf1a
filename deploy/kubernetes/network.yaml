# Only daemons reach Valkey.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: valkey}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: kiln}
      ports: [{port: valkey}]
---
# Anyone may call a daemon, which checks their token. Its metrics are for the namespace "monitoring".
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kiln
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: kiln}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: http}]
