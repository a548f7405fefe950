# Roles for people. None is bound, and none is aggregated into admin, edit or view.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: confed:tenant
  labels:
    {{- include "confed.labels" . | nindent 4 }}
rules:
  - apiGroups: [confed.dev]
    resources: [propagations]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: confed:overwriter
  labels:
    {{- include "confed.labels" . | nindent 4 }}
rules:
  - apiGroups: [confed.dev]
    resources: [propagations]
    verbs: [overwrite]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: confed:viewer
  labels:
    {{- include "confed.labels" . | nindent 4 }}
rules:
  - apiGroups: [confed.dev]
    resources: [memberclusters, propagations, clusterpropagations]
    verbs: [get, list, watch]
