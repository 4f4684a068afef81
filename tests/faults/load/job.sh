# shellcheck shell=bash
# A shell step that lasts for $1 beats, and appends a mark for each. `work` in schema.sql is its twin.

# Nobody writes to this pipe: reading it is a sleep that starts no process.
exec 3<>pause
began=${EPOCHREALTIME//[!0-9]/}
for ((left = $1; left >= 0; left--)); do
  printf '%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n' "$QUORON_TASK" "$QUORON_PARAM_LIFE" "$QUORON_RUN" \
    "${QUORON_STEP_ID##*.}" "$QUORON_ATTEMPT" "$QUORON_SCHEDULED_TIME" "$began" "${EPOCHREALTIME//[!0-9]/}" "$left" >>marks
  ((left == 0)) || read -rt 0.1 -u 3 || true
done
