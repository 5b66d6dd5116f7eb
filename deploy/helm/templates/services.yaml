apiVersion: v1
kind: Service
{{ include "gemmd.metadata" (list . "") }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "gemmd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port | int }}, targetPort: grpc, appProtocol: tls}
---
# A cluster IP pins a connection to one pod. This name resolves to every ready
# pod, so that a client can load-balance its calls.
apiVersion: v1
kind: Service
{{ include "gemmd.metadata" (list . "-headless") }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector:
    {{- include "gemmd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port | int }}, targetPort: grpc, appProtocol: tls}
    - {name: metrics, port: 9464, targetPort: metrics}
