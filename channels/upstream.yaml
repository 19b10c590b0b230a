# Recipes for three upstream charts. Copy this file, set your own values, and run
# `channels render channel upstream.yaml`, which writes the manifests beside it and pins them.
kind: Addons
metadata:
  name: upstream
spec:
  addons:
    - name: cilium
      version: 1.18.2
      manifest: cilium-1.18.2.yaml
      hooks: true
      prune:
        inventory: true
      source:
        helm:
          chart: cilium
          repo: https://helm.cilium.io
          version: 1.18.2
          kubeVersion: 1.33.0
          set:
            - ipam.mode=kubernetes
            # Hubble would have the chart put generated keys in the file.
            - hubble.enabled=false

    - name: aws-cloud-controller-manager
      version: 0.0.9
      # The versions that the image below is for.
      kubernetesVersion: ">=1.33.0 <1.35.0"
      manifest: aws-cloud-controller-manager-0.0.9.yaml
      hooks: true
      prune:
        inventory: true
      source:
        helm:
          chart: aws-cloud-controller-manager
          repo: https://kubernetes.github.io/cloud-provider-aws
          version: 0.0.9
          kubeVersion: 1.33.0
          set:
            # It must not be newer than the API server, and runs before there is a pod network.
            - image.tag=v1.33.0
            - hostNetworking=true
            - args={--cloud-provider=aws,--configure-cloud-routes=false}

    - name: cert-manager
      namespace: cert-manager
      version: v1.19.5
      manifest: cert-manager-v1.19.5.yaml
      hooks: true
      prune:
        inventory: true
      source:
        helm:
          chart: oci://quay.io/jetstack/charts/cert-manager
          version: v1.19.5
          kubeVersion: 1.33.0
          set:
            - crds.enabled=true
