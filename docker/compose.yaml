# MinIO for local work. With AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY set to keys of your choice:
#   docker compose -f docker/compose.yaml up -d
#   export AWS_ENDPOINT_URL=http://127.0.0.1:9000
name: userfold
services:
  minio:
    # A frozen copy: MinIO's project is archived, so this image gets no fixes, even for security.
    image: quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z
    command: server /data --console-address :9001
    environment:
      MINIO_ROOT_USER: ${AWS_ACCESS_KEY_ID:?choose an access key}
      MINIO_ROOT_PASSWORD: ${AWS_SECRET_ACCESS_KEY:?choose a secret key of 8 or more characters}
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000", "127.0.0.1:9001:9001"]
    volumes: [data:/data]
volumes:
  data:
