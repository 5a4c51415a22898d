# Levee in front of Redis and MySQL, to try on one machine:
#
#   docker compose up --build
#   redis-cli -p 6380 -a redis-secret GET cache:shop:1
#   docker compose exec mysql mysql -proot-secret shop
#
# To choose other passwords, set REDIS_PASSWORD, MYSQL_PASSWORD and
# MYSQL_ROOT_PASSWORD before the first start. The first goes into a URL, so
# keep it to letters, digits and dashes.
name: levee

services:
  levee:
    build: .
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD:-redis-secret}
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:-levee-secret}
    volumes:
      - ./deploy/levee.yaml:/etc/levee/levee.yaml:ro
    ports:
      - 127.0.0.1:6380:6380
      - 127.0.0.1:9380:9380
    read_only: true
    depends_on:
      redis: {condition: service_healthy}
      mysql: {condition: service_healthy}

  redis:
    image: redis:8
    # Published ports reach Levee from another address, and protected mode
    # refuses remote clients unless Redis asks for a password.
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:-redis-secret}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-redis-secret}
    healthcheck:
      test: redis-cli ping | grep PONG
      interval: 2s
      retries: 15

  mysql:
    image: mysql:8.4
    environment:
      MYSQL_DATABASE: shop
      MYSQL_USER: levee
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:-levee-secret}
      MYSQL_ROOT_PASSWORD: ${MYSQL_ROOT_PASSWORD:-root-secret}
    volumes:
      - ./deploy/seed.sql:/docker-entrypoint-initdb.d/seed.sql:ro
    healthcheck:
      # By TCP, because the server that runs seed.sql answers on the socket only.
      test: mysqladmin ping --host 127.0.0.1 --silent
      interval: 2s
      retries: 90
