# docker compose -f deploy/compose.yaml up -d
# docker compose -f deploy/compose.yaml exec bloomgate bloomgate dashboard
name: bloomgate
services:
  bloomgate:
    build: ..
    image: bloomgate:0.1.0
    environment:
      BLOOMGATE_LISTS: preset:ads,preset:malware
    # Keep 127.0.0.1: Docker's address translation can make outsiders look like private clients.
    ports:
      - 127.0.0.1:3128:3128
      - 127.0.0.1:3129:3129
    volumes:
      - state:/var/lib/bloomgate
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 30s
    restart: unless-stopped
volumes:
  state:
