apiVersion: v2
name: confed
description: Keeps configuration right across a fleet of Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [multi-cluster, federation, configmap, secret, rollout]
annotations:
  artifacthub.io/license: Apache-2.0
  artifacthub.io/operator: "true"
