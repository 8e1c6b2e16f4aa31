{{- if .Values.criticalPodQuota }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "migwright.metadata" (list $ "critical-pods") | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
spec:
  # It only has to exist. The limit is above the size of any cluster, so no node lacks its agent.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]
{{- end }}
