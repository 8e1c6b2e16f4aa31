{{- /* Templates, because Helm never upgrades what is in a chart's crds/. Uninstalling keeps them. */}}
{{- if .Values.installCrds }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
{{- end }}
