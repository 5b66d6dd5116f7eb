apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "gemmd.metadata" (list . "") }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "gemmd.selector" . | nindent 6 }}
{{- if .Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "gemmd.metadata" (list . "") }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "gemmd.name" . }}}
  minReplicas: {{ .Values.autoscaling.minReplicas | int }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas | int }}
  # Batching keeps a GPU busy at any load, so utilization is not a scaling signal.
  metrics:
    - type: Pods
      pods:
        metric: {name: gemmd_queue_seconds}
        target: {type: AverageValue, averageValue: {{ .Values.autoscaling.queueMilliseconds | int }}m}
{{- end }}
