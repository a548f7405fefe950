apiVersion: v1
kind: ConfigMap
metadata:
  name: confed-settings
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "confed.labels" . | nindent 4 }}
data:
  {{- with .Values.settings }}
  settings.yaml: |
    {{- toYaml . | nindent 4 }}
  {{- else }}
  settings.yaml: ""
  {{- end }}
