apiVersion: ray.io/v1
kind: RayService
metadata:
  name: scopefuse
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    # Puts an HAProxy on each node, which keeps a scope on one fusion replica. Without it, searches are many times slower.
    controller_options:
      runtime_env:
        env_vars:
          __RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR: scopefuse.deploy.prepare_worker
    logging_config: &logging
      enable_access_log: false
      log_level: WARNING
    applications:
      - name: scopefuse
        import_path: scopefuse.deploy:app
        route_prefix: /
        logging_config: *logging
        args:
          data: s3://scopefuse/store
          auth: true # without it, scopefuse refuses to listen on 0.0.0.0
          # A replica that does not fit makes Ray add a worker. Five workers hold every max.
          replicas:
            fusion: {min: 2, max: 4, cpus: 1}
            lexical: {min: 1, max: 6, cpus: 1}
            vector: {min: 1, max: 6, cpus: 1}
            keeper: {count: 2, cpus: 0.5}
  rayClusterConfig:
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
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 5
        rayStartParams: {}
        template:
          spec:
            securityContext: *security
            containers:
              - name: ray-worker
                image: *image
                env: *env
                envFrom: *s3
                ports:
                  - {name: serve, containerPort: 8000}
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {cpu: "4", memory: 8Gi}
