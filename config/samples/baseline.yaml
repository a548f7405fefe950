# A role, its binding and a default-deny policy in every team namespace of every member.
# The sources are real objects, so they take effect in the host's namespace `baseline` too.
#
# Allowed kinds: Role.rbac.authorization.k8s.io, RoleBinding.rbac.authorization.k8s.io, NetworkPolicy.networking.k8s.io
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: on-call
  namespace: baseline
rules:
  - apiGroups: [""]
    resources: [pods, pods/log, events]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: on-call
  namespace: baseline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: on-call}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: on-call}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-ingress
  namespace: baseline
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: confed.dev/v1alpha1
kind: ClusterPropagation
metadata:
  name: baseline
spec:
  sources:
    - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, namespace: baseline, selector: {}}
    - {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, namespace: baseline, selector: {}}
    - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, namespace: baseline, selector: {}}
  placement:
    selector: {}
  target:
    namespaceSelector:
      matchExpressions: [{key: example.com/team, operator: Exists}]
  prune: true
