# Runs the loop on a cluster without kOps. Set the image and the channel's URL.
# It applies only what your key has signed, so first give it the public half:
#   kubectl create configmap channels-trust -n kube-system --from-file=keys=key.pub
# The pod needs the cluster's network and DNS; a channel that installs them needs static-pod.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: channels
  namespace: kube-system
---
# A channel may hold any kind of object, and Kubernetes lets no one grant a right that they lack,
# so installing addons with RBAC of their own takes every right. Whoever can change the channel
# therefore controls the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: channels
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-admin
subjects:
  - {kind: ServiceAccount, name: channels, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: channels
  namespace: kube-system
  labels:
    app.kubernetes.io/name: channels
spec:
  replicas: 1
  # A new pod is not ready while its channel fails. A rolling update would then keep the old pod,
  # and the two would apply their channels in turn.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: channels
  template:
    metadata:
      labels:
        app.kubernetes.io/name: channels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "3986"
    spec:
      serviceAccountName: channels
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10013
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: channels
          image: registry.example.com/channels:0.1.0
          args:
            - apply
            - channel
            - --yes
            - --interval=1m
            # On an IPv6 cluster, [::]:3986.
            - --listen=0.0.0.0:3986
            - --trust=/etc/channels/trust/keys
            - https://addons.example.com/stable.yaml
          # For notices in Slack or Mattermost:
          # env:
          #   - {name: CHANNELS_CLUSTER_NAME, value: production}
          #   - name: CHANNELS_NOTIFY_URL
          #     valueFrom: {secretKeyRef: {name: channels-notify, key: url}}
          volumeMounts:
            - {name: trust, mountPath: /etc/channels/trust, readOnly: true}
          ports:
            - {name: http, containerPort: 3986}
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 10
            failureThreshold: 2
          livenessProbe:
            httpGet: {port: http, path: /livez}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 50Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: trust, configMap: {name: channels-trust}}
