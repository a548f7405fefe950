# What the original Kubernetes federation controller did: every ConfigMap of every namespace,
# in every member, whatever is there already. A namespaceSelector leaves out kube-* and confed's own.
# A ClusterPropagation beats a Propagation, so this one would bypass their overrides and rollouts.
apiVersion: confed.dev/v1alpha1
kind: ClusterPropagation
metadata:
  name: every-configmap
spec:
  sources:
    - {kind: ConfigMap, namespaceSelector: {}, selector: {}}
  placement:
    selector: {}
  onConflict: Overwrite
