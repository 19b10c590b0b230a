# A List, then a Secret
apiVersion: v1
kind: List
items:
- &first
  apiVersion: apps/v1
  kind: Deployment
  metadata: {name: a, namespace: b, uid: c}
  spec: [yes, 0400, 1.5e3, ~, !!binary YQ==, "\u00e9", 'it''s']
- <<: *first
  metadata: {name: d}
--- # note
apiVersion: v1
kind: Secret
metadata:
  name: s
data:
  a: YQ==
stringData:
  b: |
    text
...
