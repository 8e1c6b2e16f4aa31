{{/* Each of these takes (list $ "component"). */}}

{{- define "migwright.name" -}}
{{ (first .).Release.Name | trunc 50 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{/* The controller knows its own pods by the name and component labels. */}}
{{- define "migwright.selector" -}}
app.kubernetes.io/name: migwright
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "migwright.metadata" -}}
name: {{ include "migwright.name" . }}
labels:
  {{- include "migwright.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "migwright.container" -}}
{{- $ := first . -}}
name: {{ last . }}
image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
command: [migwright, {{ last . }}, {{ printf "--log-level=%s" $.Values.logLevel | quote }}]
resources: {{ toJson (get $.Values (last .)).resources }}
{{- end }}
