# One pull secret in every namespace of every member, also in those that are created later.
# To leave some out, such as kube-public, select by the label kubernetes.io/metadata.name with NotIn.
apiVersion: v1
kind: Secret
metadata:
  name: registry
  namespace: platform
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "robot", "password": "change-me"}}}'
---
apiVersion: confed.dev/v1alpha1
kind: ClusterPropagation
metadata:
  name: pull-secret
spec:
  sources:
    - {kind: Secret, namespace: platform, name: registry, as: pull-secret}
  placement:
    selector: {}
  target:
    namespaceSelector: {}
