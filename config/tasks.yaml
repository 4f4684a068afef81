# Example tasks. They need bash, and an SQLite datasource named `default`:
#
#   quoron serve --tasks config/tasks.yaml --datasource default=sqlite:target/example.db
#
# Watch them with `quoron list`, `quoron runs count-visits` and `quoron logs hello`.
tasks:
  - name: hello
    description: Prints a line every two seconds
    labels: {set: examples}
    schedule: "@every 2s"
    params: {who: world} # quoron run --wait hello --param who=you
    steps:
      - shell: echo "Hello, $QUORON_PARAM_WHO, from $QUORON_STEP_ID"

  - name: count-visits
    description: Adds a row to an SQLite table, and counts the rows
    labels: {set: examples}
    schedule: "*/3 * * * * *" # with six fields, the first is the second
    steps:
      - name: record
        sql: |
          CREATE TABLE IF NOT EXISTS visits (run INTEGER, scheduled TEXT);
          INSERT INTO visits VALUES ({{run}}, {{scheduled_time}});
      - name: count
        sql: SELECT count(*) AS visits, max(scheduled) AS latest FROM visits

  - name: tidy-up
    description: Removes old rows on weekday nights
    labels: {set: examples}
    schedule: "30 2 * * MON-FRI"
    timezone: Europe/Berlin
    keep: 20
    steps:
      - sql: |
          CREATE TABLE IF NOT EXISTS visits (run INTEGER, scheduled TEXT);
          DELETE FROM visits WHERE date(scheduled) < date({{scheduled_date}}, '-7 days');
          VACUUM;
      - exec: [df, -h, .]
