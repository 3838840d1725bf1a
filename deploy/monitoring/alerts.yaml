groups:
  - name: kiln
    rules:
      - alert: KilnDaemonDown
        expr: up{job="kiln"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: KilnClusterCacheDown
        expr: kiln_cluster_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the cluster cache, so it compiles alone."
      - alert: KilnCacheErrors
        expr: rate(kiln_cache_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.tier }} tier of {{ $labels.instance }} keeps failing."
          description: A disk is full or damaged, or the daemons' cluster secrets differ.
      - alert: KilnCompilesWait
        expr: histogram_quantile(0.99, sum by (le) (rate(kiln_queue_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One job in a hundred waits over 5 s for a worker. Add daemons or workers.
