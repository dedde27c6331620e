# For `kbackup schedule --patch`. Keep the parts that you need.
kind: ServiceAccount
metadata:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/kbackup
    iam.gke.io/gcp-service-account: kbackup@acme.iam.gserviceaccount.com
---
kind: Pod # Every Pod template.
metadata:
  labels:
    azure.workload.identity/use: "true"
spec:
  imagePullSecrets:
    - name: registry
  tolerations:
    - { key: CriticalAddonsOnly, operator: Exists }
  volumes:
    - name: store-ca
      configMap: { name: store-ca }
  containers:
    - name: "*" # Every container.
      resources:
        limits: { memory: 1Gi }
      env:
        - { name: AWS_CA_BUNDLE, value: /etc/store-ca/ca.crt }
      volumeMounts:
        - { name: store-ca, mountPath: /etc/store-ca }
---
kind: CronJob
spec:
  jobTemplate:
    spec:
      activeDeadlineSeconds: 7200
