# Example Prometheus rules. They expect the servers of one cluster to be scraped as the job "quoron".
# docs/monitoring.md describes the metrics.
groups:
  - name: quoron-cluster
    rules:
      - alert: QuoronNoLeader
        expr: absent(quoron_raft_is_leader{job="quoron"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No server leads, so no run starts. Bring a majority of the servers back.
      - alert: QuoronServerNotReady
        expr: up{job="quoron"} == 0 or quoron_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down or not ready. Its /readyz says why."
      - alert: QuoronLeaderNotReady
        expr: quoron_ready == 0 and quoron_raft_is_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The leader {{ $labels.instance }} is stalled, so no run starts. Look at its disk."
      - alert: QuoronPeerUnreachable
        expr: quoron_raft_peer_reachable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leader does not hear from {{ $labels.peer }}."
      - alert: QuoronPeerBehind
        expr: quoron_raft_peer_lag_entries > 5000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.peer }} is {{ $value }} log entries behind."
      - alert: QuoronFrequentElections
        expr: max by (job) (changes(quoron_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader keeps changing. Look at disks and the network, or raise raft.election_timeout.
      - alert: QuoronSlowCommits
        expr: histogram_quantile(0.99, rate(quoron_raft_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits are slow, and each start of a run waits for one.
      - alert: QuoronDiskNearlyFull
        expr: quoron_disk_free_bytes / quoron_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."

  - name: quoron-work
    rules:
      - alert: QuoronPaused
        expr: quoron_paused == 1 and quoron_raft_is_leader == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The cluster is paused. `quoron resume` ends that.
      - alert: QuoronNoAgent
        expr: quoron_agents{state="alive"} == 0 and ignoring (state) quoron_raft_is_leader == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No agent is alive, so no step executes.
      - alert: QuoronRunsLate
        expr: histogram_quantile(0.95, sum by (job, le) (rate(quoron_run_lateness_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Runs start more than a minute after their time.
      - alert: QuoronAtConcurrencyLimit
        expr: quoron_runs_running >= quoron_runs_limit and quoron_runs_queued > 0 and quoron_raft_is_leader == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Runs wait, and the limit `concurrent` is reached.
      - alert: QuoronRunsFailing
        expr: sum by (job) (increase(quoron_runs_ended_total{outcome="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runs have failed in the last 15 minutes.
      - alert: QuoronTasksHeld
        expr: quoron_tasks_held > 0 and quoron_raft_is_leader == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tasks are held on failure and drop their fires. `quoron check` names them."
      - alert: QuoronFiresDropped
        # The other reasons follow from a task's own overlap policy, or from what someone asked for.
        expr: >-
          sum by (job, reason)
          (increase(quoron_fires_dropped_total{reason=~"missed|queue_full|late|held|unpaired|clock|uncertain"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Fires were dropped as {{ $labels.reason }}."
