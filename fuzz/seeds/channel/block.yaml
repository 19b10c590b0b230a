kind: Addons
metadata: {name: main}
spec:
  addons:
  - &a
    manifest: a.yaml # note
    manifestHash: 'old'
    kubernetesVersion: ">=1.30.0 || 1.2.x"
    dependsOn: [b]
  - <<: *a
    name: b
    version: 1.10
    health: [{kind: A, ready: $.a}]
    prune:
      kinds:
      - kind: Pod
        labelSelector: a=b
  - manifest: c
    id: |+
      text
