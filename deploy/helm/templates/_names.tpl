{{/* Truncated to 53 characters, so that the longest suffix, "-dashboard", fits in 63. */}}
{{- define "gemmd.name" -}}
{{- ternary .Release.Name (print .Release.Name "-gemmd") (contains "gemmd" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "gemmd.selector" -}}
app.kubernetes.io/name: gemmd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "gemmd.labels" -}}
{{ include "gemmd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes a list of the root context and a name suffix. The caller may append labels. */}}
{{- define "gemmd.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ include "gemmd.name" $root }}{{ last . }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "gemmd.labels" $root | nindent 4 }}
{{- end -}}

{{- define "gemmd.tlsSecret" -}}
{{- .Values.tls.existingSecret | default (print (include "gemmd.name" .) "-tls") -}}
{{- end -}}

{{- define "gemmd.tokenSecret" -}}
{{- .Values.tokens.existingSecret | default (print (include "gemmd.name" .) "-tokens") -}}
{{- end -}}

{{- define "gemmd.claim" -}}
{{- .Values.weights.existingClaim | default (print (include "gemmd.name" .) "-weights") -}}
{{- end -}}
