{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gemmd.metadata" (list . "") }}
spec:
  podSelector:
    matchLabels:
      {{- include "gemmd.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]  # The daemon opens no outbound connection.
  ingress:
    {{- range $port, $peers := dict "grpc" .Values.networkPolicy.clients "metrics" .Values.networkPolicy.scrapers }}
    {{- /* A rule with no peers would allow all sources. */}}
    {{- if $peers }}
    - ports: [{port: {{ $port }}}]
      from: {{ toJson $peers }}
    {{- end }}
    {{- end }}
{{- end }}
