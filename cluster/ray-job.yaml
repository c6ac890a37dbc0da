# One job on a cluster of its own. The run is in a bucket, so a retry resumes it, and it outlives the cluster.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: scalegcl-products
spec:
  entrypoint: exec scalegcl run ogbn-products --epochs 1 --device cuda --out s3://YOUR-BUCKET/runs/ggd-products
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay keeps the token in a secret named after the cluster.
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # The head runs drivers only.
      template:
        spec:
          containers:
            - name: head
              image: YOUR-REGISTRY/scalegcl:0.1.0
              envFrom: [{secretRef: {name: scalegcl-storage}}]
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams:
          object-store-memory: "500000000"  # Nothing big goes through it.
        template:
          spec:
            terminationGracePeriodSeconds: 45
            containers:
              - name: worker
                image: YOUR-REGISTRY/scalegcl:0.1.0
                envFrom: [{secretRef: {name: scalegcl-storage}}]
                resources:
                  requests: {cpu: "14", memory: 120Gi, ephemeral-storage: 200Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "14", memory: 120Gi, nvidia.com/gpu: "1"}  # A worker has a thread for each core.
                volumeMounts: [{name: cache, mountPath: /cache}]
            volumes: [{name: cache, emptyDir: {}}]  # for copies of graphs; losing it loses nothing
