apiVersion: v1
kind: Namespace
metadata:
  name: kiln
  labels:
    pod-security.kubernetes.io/enforce: restricted
