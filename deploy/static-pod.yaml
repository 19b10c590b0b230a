# The pod that kOps writes to /etc/kubernetes/manifests/kops-channels.manifest, with our image.
# Set the image, the channel's URL and the store's variables (docs/sources.md).
apiVersion: v1
kind: Pod
metadata:
  name: kops-channels
  namespace: kube-system
  labels:
    k8s-app: kops-channels
spec:
  # It installs the CNI and CoreDNS, so it can use neither.
  hostNetwork: true
  dnsPolicy: Default
  priorityClassName: system-node-critical
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
  containers:
    - name: kops-channels
      image: registry.example.com/channels:0.1.0
      args:
        - apply
        - channel
        - --v=4
        - --yes
        - --interval=1m0s
        - --node-labels=node-role.kubernetes.io/control-plane
        - --node-name=$(NODE_NAME)
        - s3://kops-state/cluster.example.com/addons/bootstrap-channel.yaml
      env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - {name: KUBECONFIG, value: /var/lib/kops/kubeconfig}
        - {name: HOME, value: /tmp}
        - {name: AWS_REGION, value: us-east-1}
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 3986, path: /readyz}
        initialDelaySeconds: 30
        periodSeconds: 10
        failureThreshold: 2
      resources:
        requests: {cpu: 50m, memory: 50Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10013
      volumeMounts:
        - {name: kubeconfig, mountPath: /var/lib/kops/kubeconfig, readOnly: true}
  volumes:
    - name: kubeconfig
      hostPath: {path: /var/lib/kops/kubeconfig, type: File}
