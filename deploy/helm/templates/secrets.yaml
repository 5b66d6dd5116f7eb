{{- if not .Values.tls.existingSecret }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
{{ include "gemmd.metadata" (list . "-tls") }}
data:
  {{- with lookup "v1" "Secret" .Release.Namespace (include "gemmd.tlsSecret" .) }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $name := include "gemmd.name" . }}
  {{- /* "localhost" is for kubectl port-forward. */}}
  {{- $hosts := append .Values.tls.extraDnsNames "localhost" }}
  {{- range $service := list $name (print $name "-headless") }}
    {{- $host := print $service "." $.Release.Namespace }}
    {{- $hosts = concat $hosts (list $service $host (print $host ".svc") (print $host ".svc." $.Values.clusterDomain)) }}
  {{- end }}
  {{- $authority := genCA (print $name "-ca") 3650 }}
  {{- $certificate := genSignedCert $name (list "127.0.0.1") $hosts 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  {{- end }}
{{- end }}
{{- if not .Values.tokens.existingSecret }}
---
apiVersion: v1
kind: Secret
{{ include "gemmd.metadata" (list . "-tokens") }}
data:
  {{- with lookup "v1" "Secret" .Release.Namespace (include "gemmd.tokenSecret" .) }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $admin := randAlphaNum 40 }}
  {{- $compute := randAlphaNum 40 }}
  admin: {{ b64enc $admin }}
  compute: {{ b64enc $compute }}
  tokens: {{ printf "admin admin %s\ncompute compute %s\n" $admin $compute | b64enc }}
  {{- end }}
{{- end }}
