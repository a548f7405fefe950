apiVersion: v1
kind: Service
metadata:
  name: confed-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "confed.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "confed.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.listen.port }}, targetPort: http}
