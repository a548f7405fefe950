apiVersion: v1
kind: ConfigMap
metadata:
  name: confed-settings
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "confed.labels" . | nindent 4 }}
{{- /* With no settings Helm owns no key here, so one that kubectl writes outlives an upgrade. */}}
{{- with .Values.settings }}
data:
  settings.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
