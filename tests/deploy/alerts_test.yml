# Unit tests for promtool. Each series has one sample per minute, and its fault starts at minute 30.
rule_files: [../../deploy/helm/monitoring/alerts.yml]
tests:
  - name: Fires when no replica remains
    interval: 1m
    input_series:
      - series: gemmd_lanes{job="gemmd"}
        values: 4x30 stale
    promql_expr_test:
      - expr: &GemmdDown count(ALERTS{alertname="GemmdDown", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdDown
        eval_time: 40m
        exp_samples: &one [{labels: "{}", value: 1}]

  - name: Fires on an outage but not on a restart
    interval: 1m
    input_series:
      - series: up{job="gemmd"}
        values: 1 0 0 1x27 0x20
    promql_expr_test:
      - expr: &GemmdReplicaDown count(ALERTS{alertname="GemmdReplicaDown", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdReplicaDown
        eval_time: 40m
        exp_samples: *one

  - name: Fires on server errors but not on client errors
    interval: 1m
    input_series:
      - series: gemmd_calls_total{job="gemmd", code="INVALID_ARGUMENT"}
        values: 0+600x60
      - series: gemmd_calls_total{job="gemmd", code="INTERNAL"}
        values: 0x30 0+60x30
    promql_expr_test:
      - expr: &GemmdErrors count(ALERTS{alertname="GemmdErrors", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdErrors
        eval_time: 45m
        exp_samples: *one

  - name: Fires when the p99 queue time exceeds 100 ms
    interval: 1m
    input_series:
      - series: gemmd_queue_duration_seconds_bucket{job="gemmd", le="0.1"}
        values: 0+100x30 3090+90x30
      - series: gemmd_queue_duration_seconds_bucket{job="gemmd", le="1"}
        values: 0+100x60
      - series: gemmd_queue_duration_seconds_bucket{job="gemmd", le="+Inf"}
        values: 0+100x60
    promql_expr_test:
      - expr: &GemmdQueueTime count(ALERTS{alertname="GemmdQueueTime", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdQueueTime
        eval_time: 50m
        exp_samples: *one

  - name: Fires when more than 1% of calls are rejected
    interval: 1m
    input_series:
      - series: gemmd_calls_total{job="gemmd", code="OK"}
        values: 0+1000x60
      - series: gemmd_calls_total{job="gemmd", code="RESOURCE_EXHAUSTED"}
        values: 0+1x30 130+100x30
    promql_expr_test:
      - expr: &GemmdShedding count(ALERTS{alertname="GemmdShedding", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdShedding
        eval_time: 50m
        exp_samples: *one

  - name: Fires on repeated cache reloads but not on the initial load
    interval: 1m
    input_series:
      - series: gemmd_weight_cache_capacity_bytes{job="gemmd"}
        values: 100x60
      - series: gemmd_weight_cache_loaded_bytes_total{job="gemmd"}
        values: 0 100x29 150+50x30
    promql_expr_test:
      - expr: &GemmdCacheThrashing count(ALERTS{alertname="GemmdCacheThrashing", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdCacheThrashing
        eval_time: 55m
        exp_samples: *one

  - name: Fires two weeks before the certificate expires
    interval: 1m
    input_series:
      - series: gemmd_certificate_expiry_timestamp_seconds{job="gemmd"}
        values: 1211400x60
    promql_expr_test:
      - expr: &GemmdCertificateExpiring count(ALERTS{alertname="GemmdCertificateExpiring", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdCertificateExpiring
        eval_time: 45m
        exp_samples: *one

  - name: Fires on an invalid file but not during a rotation
    interval: 1m
    input_series:
      - series: gemmd_reload_failing{job="gemmd", source="tls"}
        values: 0 1 0x28 1x20
    promql_expr_test:
      - expr: &GemmdReloadFailing count(ALERTS{alertname="GemmdReloadFailing", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdReloadFailing
        eval_time: 40m
        exp_samples: *one

  - name: Fires on a corrupt weight
    interval: 1m
    input_series:
      - series: gemmd_weights_damaged{job="gemmd"}
        values: 0x30 1x20
    promql_expr_test:
      - expr: &GemmdWeightDamaged count(ALERTS{alertname="GemmdWeightDamaged", alertstate="firing"})
        eval_time: 30m
        exp_samples: []
      - expr: *GemmdWeightDamaged
        eval_time: 32m
        exp_samples: *one

  - name: Fires on a sustained store outage but not on a transient one
    interval: 1m
    input_series:
      - series: gemmd_weights_store_unavailable{job="gemmd"}
        values: 0 1 0x28 1x20
    promql_expr_test:
      - expr: &GemmdWeightStoreUnavailable count(ALERTS{alertname="GemmdWeightStoreUnavailable", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: *GemmdWeightStoreUnavailable
        eval_time: 35m
        exp_samples: *one

  - name: Fires when files stay unreferenced for an hour
    interval: 1m
    input_series:
      - series: gemmd_weights_unreferenced_files{job="gemmd"}
        values: 0x30 2x90
    promql_expr_test:
      - expr: &GemmdUnreferencedWeightFiles count(ALERTS{alertname="GemmdUnreferencedWeightFiles", alertstate="firing"})
        eval_time: 80m
        exp_samples: []
      - expr: *GemmdUnreferencedWeightFiles
        eval_time: 100m
        exp_samples: *one

  - name: Fires when less than 10% of the volume is free
    interval: 1m
    input_series:
      - series: gemmd_weights_disk_capacity_bytes{job="gemmd"}
        values: 100x60
      - series: gemmd_weights_disk_free_bytes{job="gemmd"}
        values: 11x30 9x30
    promql_expr_test:
      - expr: &GemmdDiskFilling count(ALERTS{alertname="GemmdDiskFilling", alertstate="firing"})
        eval_time: 33m
        exp_samples: []
      - expr: *GemmdDiskFilling
        eval_time: 50m
        exp_samples: *one
