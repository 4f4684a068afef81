# Whichever replicas of app.py are up share this task. Each second has one run.
tasks:
  - name: sweep
    schedule: "@every 1s"
    overlap: queue
    params: {items: "2", seconds: "0.15"}
    steps:
      - handler: sweep
