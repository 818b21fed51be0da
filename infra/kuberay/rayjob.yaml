apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: scopefuse-backfill
spec:
  # The cluster is the job's own, so it may take all 32 CPUs of `maxReplicas`, not the usual three quarters.
  entrypoint: scopefuse backfill --data s3://scopefuse/store --cpus 32
  backoffLimit: 2 # a new run goes on from where the last one stopped
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # keeps the work off the head
      template:
        spec:
          securityContext: &security
            runAsNonRoot: true
          containers:
            - name: ray-head
              image: &image scopefuse:0.1.0
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              envFrom: &s3
                - secretRef: {name: scopefuse-s3}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
    workerGroupSpecs:
      - groupName: workers
        # Ray adds workers while the job's tasks wait. With none at first, the job would begin on the head.
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *security
            containers:
              - name: ray-worker
                image: *image
                env: *env
                envFrom: *s3
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {cpu: "4", memory: 8Gi}
