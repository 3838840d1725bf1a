# Also scales on the jobs that wait for a worker. It needs a custom metrics adapter, without which
# the autoscaler would never scale down.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: HorizontalPodAutoscaler, name: kiln}
    patch: |
      - op: add
        path: /spec/metrics/-
        value:
          type: Pods
          pods:
            metric: {name: kiln_queued_jobs}
            target: {type: AverageValue, averageValue: "4"}
