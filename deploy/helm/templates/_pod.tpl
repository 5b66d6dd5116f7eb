{{/* The staging size that the pod's memory limit accommodates. */}}
{{- define "gemmd.callMemoryMiB" -}}
{{- .Values.callMemoryMiB | int | default 2048 -}}
{{- end -}}

{{/* On a CPU the cache counts toward the pod's memory limit, so it needs a size. */}}
{{- define "gemmd.weightCacheMiB" -}}
{{- .Values.weightCacheMiB | int | default (ternary 2048 0 (eq .Values.device "cpu")) -}}
{{- end -}}

{{- define "gemmd.managedArgs" -}}
- --listen=0.0.0.0:{{ .Values.service.port | int }}
- --metrics-listen=0.0.0.0:9464
- --device={{ ternary "cpu" "cuda:0" (eq .Values.device "cpu") }}
- --weights-dir=/data/gemmd/weights
{{- /* Without the flag, the daemon fits the staging buffer to the GPU's free memory. */}}
{{- if or (.Values.callMemoryMiB | int) (eq .Values.device "cpu") }}
- --memory-bytes={{ include "gemmd.callMemoryMiB" . }}MiB
{{- end }}
- --weight-cache-bytes={{ include "gemmd.weightCacheMiB" . }}MiB
- --tls-cert=/etc/gemmd/tls/tls.crt
- --tls-key=/etc/gemmd/tls/tls.key
{{- if .Values.tls.clientCaSecret }}
- --tls-client-ca=/etc/gemmd/client-ca/ca.crt
{{- end }}
- --token-file=/etc/gemmd/tokens/tokens
- --max-connection-age={{ .Values.maxConnectionAgeSeconds | int }}
- --drain-delay={{ .Values.drainDelaySeconds | int }}
- --drain-timeout={{ .Values.drainTimeoutSeconds | int }}
{{- end -}}

{{- define "gemmd.args" -}}
{{- $managedArgs := include "gemmd.managedArgs" . -}}
{{ $managedArgs }}
{{- range .Values.weights.load }}
- {{ print "--load=" . | quote }}
{{- end }}
{{- range .Values.extraArgs }}
{{- $flag := splitList "=" . | first }}
{{- if or (eq $flag "--memory-bytes") (contains (print "- " $flag "=") $managedArgs) }}
  {{- fail (printf "extraArgs must not set %s: the chart derives it from its values; see values.yaml" $flag) }}
{{- end }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{/*
The limit covers the staging buffer, the same amount for gRPC's buffers and
unread responses, and 2048 MiB for the process and CUDA.
*/}}
{{- define "gemmd.resources" -}}
{{- $memory := add (mul 2 (include "gemmd.callMemoryMiB" .)) 2048 -}}
{{- $limits := dict -}}
{{- if eq .Values.device "cpu" -}}
  {{- $memory = add $memory (include "gemmd.weightCacheMiB" .) -}}
{{- else -}}
  {{- $_ := set $limits "nvidia.com/gpu" 1 -}}
{{- end -}}
{{- $_ := set $limits "memory" (printf "%dMi" $memory) -}}
{{- mergeOverwrite (dict "limits" $limits) .Values.resources | toYaml -}}
{{- end -}}
