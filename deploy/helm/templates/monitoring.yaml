{{- $name := include "gemmd.name" . }}
{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "gemmd.metadata" (list . "") }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "gemmd.selector" . | nindent 6 }}
      app.kubernetes.io/component: headless
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval | quote }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: "{{ .Release.Namespace }}/{{ $name }}"}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "gemmd.metadata" (list . "") }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "monitoring/alerts.yml" | replace `job="gemmd"` (printf `job="%s/%s"` .Release.Namespace $name) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gemmd.metadata" (list . "-dashboard") }}
    grafana_dashboard: "1"
data:
  gemmd.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
