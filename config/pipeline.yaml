# Two sources are fetched and parsed, and a cache is rebuilt only if either brought something new.
# docs/graphs.md goes through it. It needs bash, and an SQLite datasource named `default`:
#
#   quoron serve --tasks config/pipeline.yaml --datasource default=sqlite:target/example.db
#   quoron graph
pools:
  database: 1 # SQLite has one writer at a time

tasks:
  - name: fetch/prices
    description: Finds three new prices on every second fire
    labels: {set: pipeline}
    schedule: "@every 10s"
    timeout: 1m
    resources: {cpu: 0.5}
    steps:
      - shell: |
          sleep 1
          quoron push $((QUORON_RUN % 2 * 3))

  - name: fetch/news
    description: Finds one article on every third fire
    labels: {set: pipeline}
    schedule: "@every 10s"
    timeout: 1m
    resources: {cpu: 0.5}
    steps:
      - shell: |
          sleep 2
          echo $((QUORON_RUN % 3 == 1)) >> "$QUORON_CHANGES"

  - name: parse/prices
    labels: {set: pipeline}
    after: [fetch/prices]
    if_changed: true
    timeout: 1m
    resources: {database: 1}
    steps:
      - sql: |
          CREATE TABLE IF NOT EXISTS prices (fetched TEXT);
          INSERT INTO prices VALUES ({{scheduled_time}});

  - name: parse/news
    labels: {set: pipeline}
    after: [fetch/news]
    if_changed: true
    timeout: 1m
    resources: {database: 1}
    steps:
      - sql: |
          CREATE TABLE IF NOT EXISTS news (fetched TEXT);
          INSERT INTO news VALUES ({{scheduled_time}});

  - name: cache
    labels: {set: pipeline}
    after:
      - parse/prices
      - {task: parse/news, ignore_failure: true} # stale news is better than no cache
    if_changed: true
    timeout: 1m
    resources: auto
    steps:
      - shell: echo "Rebuilt the cache for $QUORON_SCHEDULED_TIME"
