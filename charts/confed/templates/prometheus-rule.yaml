{{- if .Values.prometheusRule.enabled }}
{{- $rules := .Files.Get "files/alerts/rules.yaml" | fromYaml }}
{{- with $url := .Values.prometheusRule.runbookURL }}
{{- range $rules.groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $url (lower .alert)) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: confed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "confed.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
