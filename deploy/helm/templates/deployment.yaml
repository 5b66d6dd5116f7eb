{{- $isReadOnly := eq .Values.weights.accessMode "ReadOnlyMany" }}
{{- $secrets := dict "tls" (include "gemmd.tlsSecret" .) "tokens" (include "gemmd.tokenSecret" .) }}
{{- with .Values.tls.clientCaSecret }}{{ $_ := set $secrets "client-ca" . }}{{ end }}
apiVersion: apps/v1
kind: Deployment
{{ include "gemmd.metadata" (list . "") }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas | int }}
  {{- end }}
  # A surge pod would stay Pending if the cluster has no unallocated GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  progressDeadlineSeconds: {{ add .Values.startupTimeoutSeconds 600 }}
  selector:
    matchLabels:
      {{- include "gemmd.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gemmd.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds .Values.drainTimeoutSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gemmd
          image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "gemmd.args" . | nindent 12 }}
          ports:
            - {name: grpc, containerPort: {{ .Values.service.port | int }}}
            - {name: metrics, containerPort: 9464}
          # Kubernetes' gRPC probes do not support TLS.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: {{ div .Values.startupTimeoutSeconds 2 }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- include "gemmd.resources" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # No subPath: a Secret that is mounted by subPath never updates.
          volumeMounts:
            - {name: weights, mountPath: /data, readOnly: {{ $isReadOnly }}}
            {{- range $volume, $_ := $secrets }}
            - {name: {{ $volume }}, mountPath: /etc/gemmd/{{ $volume }}, readOnly: true}
            {{- end }}
      volumes:
        - name: weights
          persistentVolumeClaim:
            claimName: {{ include "gemmd.claim" . | quote }}
            readOnly: {{ $isReadOnly }}
        {{- range $volume, $secret := $secrets }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288}  # 0440
        {{- end }}
      tolerations:
        {{- if eq .Values.device "gpu" }}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
      {{- range $field, $value := pick .Values "runtimeClassName" "priorityClassName" "nodeSelector" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
