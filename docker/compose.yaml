# With a GPU:  docker compose --file docker/compose.yaml up
# Without:     docker compose --file docker/compose.yaml up stretto-cpu
name: stretto

x-common: &common
  ports:
    - 127.0.0.1:8000:8000 # set STRETTO_API_KEY before you publish it more widely
  environment: # passed on if your shell sets them
    - STRETTO_API_KEY
    - STRETTO_MODEL
    - HF_TOKEN
  volumes:
    - models:/models
    - voices:/voices
    - cache:/cache
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped # a failed engine exits non-zero
  stop_grace_period: 45s # longer than --grace
  logging:
    driver: local # rotates; the default driver fills the disk

services:
  stretto:
    <<: *common
    image: stretto:cuda
    build: { context: .., dockerfile: docker/Dockerfile, target: cuda }
    pull_policy: build
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  stretto-cpu:
    <<: *common
    image: stretto:cpu
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    pull_policy: build
    profiles: [cpu]

volumes:
  models:
  voices:
  cache:
