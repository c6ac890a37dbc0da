# A standing cluster for `scalegcl submit`. The secret scalegcl-storage holds the bucket's credentials.
#   kubectl port-forward service/scalegcl-head-svc 8265
#   export RAY_AUTH_TOKEN=$(kubectl get secret scalegcl -o jsonpath='{.data.auth_token}' | base64 -d)
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: scalegcl
spec:
  enableInTreeAutoscaling: true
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
      maxReplicas: 8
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
