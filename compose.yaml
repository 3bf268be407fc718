# Two servers on a replica set of three. See docs/deployment.md.
name: wakeline

# MongoDB asks for no password here, so it publishes no port.
x-mongo: &mongo
  image: mongo:8.0
  command: [mongod, --replSet, rs0, --bind_ip_all, --wiredTigerCacheSizeGB, "1"]
  environment:
    # With glibc's rseq turned off, mongod's allocator crashes on Linux 6.19 and newer (SERVER-121912).
    GLIBC_TUNABLES: glibc.pthread.rseq=1
  restart: unless-stopped
  healthcheck:
    test: [CMD, mongosh, --quiet, --eval, "db.hello()"]
    interval: 10s
    timeout: 10s
    start_period: 60s

x-server: &server
  build: .
  environment:
    WAKELINE_API_KEYS: ${WAKELINE_API_KEYS:?Set it to KEY:ana:default:entities:write, with a long random KEY}
    WAKELINE_MONGO_URL: mongodb://mongo1,mongo2,mongo3/wakeline?replicaSet=rs0
    WAKELINE_LOG_FORMAT: json
    WAKELINE_MODEL:
    WAKELINE_SECRET_KEY:
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
    GOOGLE_API_KEY:
  depends_on:
    initiate: {condition: service_completed_successfully}
  restart: unless-stopped
  init: true
  # A server gives its running steps 20 s to finish.
  stop_grace_period: 30s

services:
  mongo1: {<<: *mongo, volumes: ["mongo1:/data/db"]}
  mongo2: {<<: *mongo, volumes: ["mongo2:/data/db"]}
  mongo3: {<<: *mongo, volumes: ["mongo3:/data/db"]}

  # Makes the three a replica set unless they are one, and ends once it has a primary.
  initiate:
    image: mongo:8.0
    depends_on:
      mongo1: {condition: service_healthy}
      mongo2: {condition: service_healthy}
      mongo3: {condition: service_healthy}
    command:
      - mongosh
      - --quiet
      - --host
      - mongo1
      - --eval
      - |
        const members = [1, 2, 3].map((n) => ({_id: n, host: "mongo" + n + ":27017"}));
        if (!db.hello().setName) rs.initiate({_id: "rs0", members});
        while (!db.hello().primary) sleep(200);

  server1: {<<: *server, ports: ["127.0.0.1:8001:8000"]}
  server2: {<<: *server, ports: ["127.0.0.1:8002:8000"]}

volumes:
  mongo1:
  mongo2:
  mongo3:
