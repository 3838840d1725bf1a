apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: kiln
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: kiln}
  minReplicas: 3
  maxReplicas: 12
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # A daemon that leaves takes its sessions' tensors with it.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kiln
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kiln}
