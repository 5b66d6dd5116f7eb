{{- $weights := .Values.weights }}
{{- $maxReplicas := ternary .Values.autoscaling.maxReplicas .Values.replicas .Values.autoscaling.enabled | int }}
{{- if and (gt $maxReplicas 1) (not (hasSuffix "Many" $weights.accessMode)) }}
  {{- fail (printf "%d replicas cannot share a %s volume, and per-replica volumes would hold different weights; set weights.accessMode to ReadWriteMany or ReadOnlyMany" $maxReplicas $weights.accessMode) }}
{{- end }}
{{- if $weights.existingClaim }}
  {{- with lookup "v1" "PersistentVolumeClaim" .Release.Namespace $weights.existingClaim }}
    {{- if not (has $weights.accessMode .spec.accessModes) }}
      {{- fail (printf "weights.accessMode is %s, but the claim %s has %v; set it to one of those" $weights.accessMode .metadata.name .spec.accessModes) }}
    {{- end }}
  {{- end }}
{{- else if eq $weights.accessMode "ReadOnlyMany" }}
  {{- fail "a new ReadOnlyMany volume would stay empty; set weights.existingClaim to one that holds the weights" }}
{{- else }}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "gemmd.metadata" (list . "-weights") }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  accessModes: [{{ $weights.accessMode }}]
  {{- with $weights.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ $weights.size | quote }}
{{- end }}
