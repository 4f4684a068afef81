# A beat is 100 ms, and the long steps outlast a lease. Each agent has a host name of its own.
x-steps:
  - &instant {shell: . ./job.sh 0}
  - &short {shell: . ./job.sh 2}
  - &medium {shell: . ./job.sh 7}
  - &long {shell: . ./job.sh 40}
  - &short_sql {sql: "CALL work({{task}}, {{life}}, {{run}}, {{attempt}}, {{scheduled_time}}, 2, true)"}
  - &long_sql {sql: "CALL work({{task}}, {{life}}, {{run}}, {{attempt}}, {{scheduled_time}}, 40, true)"}
  - &once {sql: "CALL work({{task}}, {{life}}, {{run}}, {{attempt}}, {{scheduled_time}}, 2, false)", once: true}

tasks:
  - {name: coalesce, schedule: "@every 300ms", steps: [*instant]}
  - {name: skip, schedule: "@every 500ms", overlap: skip, steps: [*medium]}
  - {name: queue, schedule: "@every 1s", overlap: queue, max_queued: 2, portable: true, steps: [*instant, *once, *instant]}
  - {name: replace, schedule: "@every 1s", overlap: replace, steps: [*medium]}
  - {name: allow, schedule: "@every 600ms", overlap: allow, max_parallel: 3, max_queued: 3, steps: [*medium, *short_sql]}
  - {name: deadline, schedule: "@every 1s", overlap: queue, start_deadline: 900ms, steps: [*short_sql]}

  - {name: counter-1, schedule: "@every 500ms", steps: [*once, *once]}
  - {name: counter-2, schedule: "@every 500ms", steps: [*once, *once, *once]}

  - {name: long-1, schedule: "@every 1s", steps: [*long]}
  - {name: long-2, schedule: "@every 1s", steps: [*long]}
  - {name: long-3, schedule: "@every 1s", steps: [*long]}
  - {name: long-sql, schedule: "@every 1s", steps: [*long_sql]}
  - {name: patient, schedule: "@every 1s", failover_after: 1h, portable: true, steps: [*long, *short_sql]}
  - {name: bound, schedule: "@every 1s", agent: x, steps: [*medium, *once, *medium]}

  - {name: restart, schedule: "@every 1s", on_lost: restart, steps: [*short, *once, *medium]}
  - {name: fail, schedule: "@every 1s", on_lost: fail, steps: [*medium]}
  - {name: local-files, schedule: "@every 1s", steps: [*short_sql, *short, *once, *medium]}

  - {name: root, schedule: "@every 1s", steps: [*short]}
  - {name: left, after: [root], steps: [*short_sql]}
  - {name: right, after: [root], steps: [*short]}
  - {name: join, after: [left, right], steps: [*once]}

  # Not applied: the pattern of the tasks that callers create.
  - {name: called, portable: true, steps: [*short, *once]}
