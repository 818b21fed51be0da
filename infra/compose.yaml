name: scopefuse

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a user name for S3}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for S3}

x-scopefuse: &scopefuse
  build:
    context: ..
    dockerfile: infra/Dockerfile
  init: true
  environment: &environment
    <<: *credentials
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_REGION: us-east-1
    SCOPEFUSE_DATA: s3://scopefuse/store

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command:
      - server
      - -dir=/data
      # Master, volume server and filer ask for no credentials, so they stay inside the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      # The image would claim each volume's full size on disk at once.
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=100
    environment: *credentials
    volumes:
      - s3:/data
    restart: unless-stopped

  bucket:
    <<: *scopefuse
    command:
      - python
      - -c
      - |
        import sys, time
        import botocore.session
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        config = Config(retries={"total_max_attempts": 1}, connect_timeout=3, read_timeout=10)
        s3 = botocore.session.get_session().create_client("s3", "us-east-1", config=config)
        deadline = time.monotonic() + 120
        while True:
            try:
                if "scopefuse" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
                    s3.create_bucket(Bucket="scopefuse")
                # The server answers some time before it can store anything.
                s3.put_object(Bucket="scopefuse", Key=".ready", Body=bytes(4096))
                break
            except (BotoCoreError, ClientError) as error:
                if time.monotonic() > deadline:
                    sys.exit(f"cannot create the bucket: {error}")
                time.sleep(1)
    depends_on:
      - s3

  scopefuse:
    <<: *scopefuse
    environment:
      <<: *environment
      # With more than one, the server puts HAProxy before them.
      SCOPEFUSE_REPLICAS__FUSION__MIN: "2"
    ports:
      - 127.0.0.1:8000:8000
    # Ray's object store lives there, and Docker's default is 64 MB.
    shm_size: 1g
    # Replicas get 60 s to finish their requests.
    stop_grace_period: 90s
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8000/health/ready"]
      interval: 10s
      timeout: 5s
      start_period: 2m
    depends_on:
      bucket:
        condition: service_completed_successfully
    restart: unless-stopped

volumes:
  s3:
