# The chart replaces the job name with the release name.
groups:
  - name: gemmd
    rules:
      - alert: GemmdDown
        expr: absent(gemmd_lanes{job="gemmd"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} is serving.
          action: Check the pod events and the logs of the previous containers; a daemon logs the cause before it exits.

      - alert: GemmdReplicaDown
        expr: up{job="gemmd"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not respond to scrapes."
          action: Check its log. If its GPU failed, drain the node.

      # These status codes indicate server errors, not client errors.
      - alert: GemmdErrors
        expr: >-
          sum by (job) (rate(gemmd_calls_total{job="gemmd", code=~"INTERNAL|UNKNOWN|UNAVAILABLE|DATA_LOSS"}[5m]))
          / sum by (job) (rate(gemmd_calls_total{job="gemmd"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail in the daemon."
          action: Find the code on the dashboard, and the cause in the log.

      - alert: GemmdQueueTime
        expr: >-
          histogram_quantile(0.99, sum by (job, le) (rate(gemmd_queue_duration_seconds_bucket{job="gemmd"}[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 queue time for a device stream is {{ $value | humanizeDuration }}.
          action: Add replicas, or route clients with large matmuls to dedicated replicas.

      - alert: GemmdShedding
        expr: >-
          sum by (job) (rate(gemmd_calls_total{job="gemmd", code="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (job) (rate(gemmd_calls_total{job="gemmd"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are rejected by admission control."
          action: Add replicas if the device streams are busy, and otherwise raise --memory-bytes.

      - alert: GemmdCacheThrashing
        expr: >-
          increase(gemmd_weight_cache_loaded_bytes_total{job="gemmd"}[10m])
          > 2 * gemmd_weight_cache_capacity_bytes{job="gemmd"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reloads its whole weight cache every few minutes."
          action: Raise --weight-cache-bytes, use a narrower weight type, or shard the weights across Helm releases.

      - alert: GemmdCertificateExpiring
        expr: gemmd_certificate_expiry_timestamp_seconds{job="gemmd"} - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within two weeks.
          action: Replace it in its Secret; the daemon reloads it without a restart.

      - alert: GemmdReloadFailing
        expr: gemmd_reload_failing{job="gemmd"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reload its {{ $labels.source }}, and would fail to restart."
          action: Fix the file named in the log.

      - alert: GemmdWeightDamaged
        expr: gemmd_weights_damaged{job="gemmd"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} weights with a corrupt entry or version file."
          action: Put the weights named in the log again, and check the volume.

      - alert: GemmdWeightStoreUnavailable
        expr: gemmd_weights_store_unavailable{job="gemmd"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its weights directory, and serves only resident weights."
          action: Check the volume, and restore the directory named in the log.

      # The delay allows a restore to copy versions/ before names/.
      - alert: GemmdUnreferencedWeightFiles
        expr: gemmd_weights_unreferenced_files{job="gemmd"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} retains {{ $value }} version files that no weight refers to."
          action: If weights are missing, restore names/ from a backup. Otherwise run gemmctl weights prune.

      - alert: GemmdDiskFilling
        expr: >-
          gemmd_weights_disk_free_bytes{job="gemmd"} / gemmd_weights_disk_capacity_bytes{job="gemmd"} < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the weights volume is free."
          action: Delete unused weights, or expand the volume.
