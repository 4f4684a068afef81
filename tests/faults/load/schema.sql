CREATE TABLE marks (
  task text, life text, run bigint, step text, attempt bigint, scheduled text, began bigint, time bigint, beats_left int
);

-- Like job.sh. It goes on when its client is gone. Under `once` it cannot commit, so its marks count its effects.
CREATE PROCEDURE work(task text, life text, run bigint, attempt bigint, scheduled timestamptz, beats int, commits bool)
LANGUAGE plpgsql AS $$
DECLARE
  began bigint := extract(epoch FROM clock_timestamp()) * 1000000;
BEGIN
  FOR beats_left IN REVERSE beats..0 LOOP
    INSERT INTO marks VALUES (
      task, life, run, split_part(current_setting('application_name'), '.', 3), attempt, to_json(scheduled) #>> '{}',
      began, extract(epoch FROM clock_timestamp()) * 1000000, beats_left
    );
    IF commits THEN COMMIT; END IF;
    IF beats_left > 0 THEN PERFORM pg_sleep(0.1); END IF;
  END LOOP;
END $$;
