# A pod network, a cloud controller manager and cert-manager, for Kubernetes 1.33 or 1.34 on AWS.
kind: Addons
metadata:
  name: stable
spec:
  addons:
    - name: flannel
      version: 0.27.4
      manifest: ../addons/flannel/0.27.4.yaml
      manifestHash: 78ba9244fa3f7f8d1b71f040505625f5c016a8f47f870741eca568be4bea1f12
      prune:
        inventory: true

    - name: aws-cloud-controller-manager
      version: 1.33.0
      manifest: ../addons/aws-cloud-controller-manager/1.33.0.yaml
      manifestHash: 74d2da486af00aa390fd1b3ef8c95d0af712608ee0fff4d6d9ce30f753404757
      prune:
        inventory: true

    - name: cert-manager
      version: 1.18.2
      manifest: ../addons/cert-manager/1.18.2.yaml
      manifestHash: 54fcec175f3a3412c7852c8a5fe18e3c6a90c8ce5089c21ceabf73866353f82c
      prune:
        inventory: true
