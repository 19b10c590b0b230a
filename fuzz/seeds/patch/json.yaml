kind: Addons
spec:
  overrides:
  - addon: a
    patches:
    - target: {kind: Secret}
      patch: [{op: copy, from: /data/password, path: /data/other}, {op: replace, path: /stringData/password, value: a}, {op: test, path: /kind, value: Secret}]
    - target: {kind: Widget}
      patch: [{op: add, path: /spec/list/-, value: 1}, {op: move, from: /spec/list/0, path: /spec/b}, {op: remove, path: /spec/b/a}]
    - {target: {namespace: other}, exclude: true}
