# Only the CA of a TLS Secret, never its private key, in the namespaces that ask for it by label.
# In a member: kubectl label namespace shop example.com/trust=internal
# The Secret holds placeholders, so kubectl warns that it finds no PEM data.
apiVersion: v1
kind: Secret
metadata:
  name: internal-ca
  namespace: platform
type: kubernetes.io/tls
stringData:
  ca.crt: the CA's certificate
  tls.crt: the certificate
  tls.key: the private key
---
apiVersion: confed.dev/v1alpha1
kind: ClusterPropagation
metadata:
  name: ca-bundle
spec:
  sources:
    - kind: Secret
      namespace: platform
      name: internal-ca
      as: ca-bundle
      type: Opaque
      keys: [{key: ca.crt, as: ca.pem}]
  placement:
    selector: {}
  target:
    namespaceSelector:
      matchLabels: {example.com/trust: internal}
  prune: true
