# A report every five minutes, whose runs mostly take one to three and sometimes much longer. See docs/insight.md:
#
#   quoron simulate -f config/overlap.yaml --for 4h --duration report=@config/overlap-durations.txt --compare
tasks:
  - name: report
    schedule: "*/5 * * * *"
    steps:
      - shell: ./report.sh
