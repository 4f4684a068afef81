//! What steps are given, and what their results hold.

use std::time::Duration;

use libtest_mimic::Trial;
use quoron_agent::{Agent, Config};
use quoron_proto::agent::Assignment;
use quoron_proto::v1::{Step, StepState};

use crate::rig::{Rig, SECRET, assignment, sql};

pub fn all() -> Vec<Trial> {
    crate::trials![
        results_tell_how_a_process_ended,
        launch_errors_name_their_cause,
        variables_arrive_as_data,
        steps_inherit_nothing_of_quorons,
        a_script_can_be_a_mebibyte_long,
        long_output_is_cut_and_masked,
        a_step_can_run_as_another_user,
        sql_steps_get_their_values_and_can_be_stopped,
        bad_settings_and_a_used_folder_are_refused,
    ]
}

fn exec(arguments: &[&str]) -> Step {
    Step { exec: arguments.iter().map(ToString::to_string).collect(), ..Step::default() }
}

async fn results_tell_how_a_process_ended() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);

    let result = leader.run(1, rig.shell("echo out; echo err >&2; cat; printf -v big %20000000s x")).await;
    assert_eq!((result.state(), result.exit_code, &*result.output), (StepState::Succeeded, Some(0), "out\nerr\n"));
    assert!(result.peak_memory_bytes > 20_000_000 && result.cpu_time.unwrap() != Default::default());
    assert!(result.start_time.is_some() && result.end_time.is_some());

    let result = leader.run(2, rig.shell("(exit 3) | cat; echo unreachable")).await;
    assert_eq!((result.state(), result.exit_code, &*result.error), (StepState::Failed, Some(3), "exit code 3"));
    assert_eq!(result.output, "");

    let result = leader.run(3, rig.shell("kill 0")).await;
    assert_eq!((result.exit_code, &*result.error), (None, "killed by signal 15 (SIGTERM)"));

    assert_eq!(leader.run(4, exec(&["echo", "$HOME", "a  b"])).await.output, "$HOME a  b\n");
    assert_eq!(leader.run(5, rig.shell("exec > >(sort); echo b; echo a")).await.output, "a\nb\n");
    agent.stop().await;
}

async fn launch_errors_name_their_cause() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let cases = [
        (exec(&["no-such-program"]), "cannot run \"no-such-program\": there is no such program in PATH"),
        (exec(&["/no/such"]), "cannot run \"/no/such\": No such file"),
        (Step { workdir: "/no/such".into(), ..exec(&["true"]) }, "cannot enter the working folder \"/no/such\""),
        (Step { user: "no-such".into(), ..exec(&["true"]) }, "cannot run as user \"no-such\": there is no such user"),
        (exec(&["echo", &"x".repeat(200_000)]), "128 KiB for each argument"),
        (exec(&["echo", "a\0b"]), "nul byte"),
        (Step::default(), "does not know the step's kind"),
    ];
    for (fence, (step, expected)) in (1..).zip(cases) {
        let result = leader.run(fence, step).await;
        assert_eq!(result.state(), StepState::Failed);
        assert!(result.error.contains(expected), "{}", result.error);
    }
    agent.stop().await;
}

fn with_values(assignment: Assignment) -> Assignment {
    Assignment {
        params: [("region".into(), "'\"$(id);\nx".into())].into(),
        scheduled_time: Some("2027-03-01T02:00:00Z".parse().unwrap()),
        scheduled_date: "2027-02-28".into(),
        ..assignment
    }
}

async fn variables_arrive_as_data() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let script = r#"set -u; printf '%s|' "$QUORON_TASK" "$QUORON_RUN" "$QUORON_ATTEMPT" "$QUORON_STEP_ID" \
        "$QUORON_SCHEDULED_TIME" "$QUORON_SCHEDULED_DATE" "$QUORON_LAST_SUCCESS_TIME" "$QUORON_PARAM_REGION" "$PATH""#;
    let step = Step { env: [("PATH".into(), "/nowhere".into())].into(), ..rig.shell(script) };
    leader.assign(Assignment { first_step: 2, ..with_values(assignment(1, [exec(&["false"]), step])) });
    let expected = "etl/load|7|2|etl/load.7.2|2027-03-01T02:00:00Z|2027-02-28||'\"$(id);\nx|/nowhere|";
    assert_eq!(leader.finish(1).await.output, expected);
    agent.stop().await;
}

async fn steps_inherit_nothing_of_quorons() {
    let rig = Rig::new(|_| ());
    let (_agent, mut leader) = (rig.spawn(), rig.accept().await);
    let script = r#"echo "$INHERITED ${COPY_OF_SECRET-unset} ${QUORON_TEST_FOLDER-unset}"
        grep -ac 'SECRET\|QUORON' /proc/$PPID/environ || ls /proc/$$/fd; true"#;
    assert_eq!(leader.run(1, rig.shell(script)).await.output, "yes unset unset\n0\n0\n1\n2\n");
    let masks = leader.run(2, exec(&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])).await.output;
    assert_eq!(masks.lines().filter(|mask| mask.ends_with("0000000")).count(), 2, "{masks}");
}

async fn a_script_can_be_a_mebibyte_long() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let script = format!("printf %s '{}' | wc -c\necho \"$# $0\"\nfalse\necho unreachable", "é\"$\\".repeat(209_700));
    let result = leader.run(1, rig.shell(&script)).await;
    assert_eq!((&*result.output, result.exit_code), ("1048500\n0 bash\n", Some(1)));
    agent.stop().await;
}

async fn long_output_is_cut_and_masked() {
    let rig = Rig::new(|config| drop(config.datasources.insert("dwh".into(), "postgres://u:sw0rd@127.0.0.1/d".into())));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let script = format!(r"printf 'sw0rd \xff'; head -c 20000000 /dev/zero; printf {SECRET}");
    let result = leader.run(1, rig.shell(&script)).await;
    assert_eq!(result.output.replace('\0', ""), "*** \u{fffd}\n[19991816 bytes left out]\n***");
    assert_eq!(result.output_bytes, 20_000_008);
    agent.stop().await;
}

async fn a_step_can_run_as_another_user() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let script = "id -un > /dev/stderr; test $HOME = ~nobody; test \"$(id -G)\" = \"$(id -G nobody)\"";
    if rustix::process::geteuid().is_root() {
        let result = leader.run(1, Step { user: "nobody".into(), workdir: "/".into(), ..rig.shell(script) }).await;
        assert_eq!((result.state(), &*result.output), (StepState::Succeeded, "nobody\n"));
    } else {
        let result = leader.run(1, Step { user: "root".into(), ..rig.shell(script) }).await;
        assert_eq!(result.error, "cannot run as user \"root\": the agent may not switch users");
    }
    agent.stop().await;
}

async fn sql_steps_get_their_values_and_can_be_stopped() {
    let mut rig = Rig::new(|config| config.lease = crate::rig::SHORT_LEASE);
    rig.config.datasources.insert("default".into(), format!("sqlite://{}", rig.path("db").display()));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);

    let select = format!("SELECT {{{{region}}}}, {{{{run}}}}, {{{{last_success_time}}}}, '{SECRET}'");
    leader.assign(with_values(assignment(1, [sql(&select)])));
    assert_eq!(leader.finish(1).await.statements[0].rows[0].values, ["'\"$(id);\nx", "7", "NULL", "***"]);

    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n";
    leader.assign(assignment(2, [sql(endless)]));
    leader.assign(assignment(3, [sql(endless)]));
    assert_eq!(leader.run(4, exec(&["true"])).await.state(), StepState::Succeeded);
    leader.stop(2);
    assert_eq!(leader.finish(2).await.state(), StepState::Cancelled);
    drop(leader);
    assert_eq!(crate::link::report_without_lease(&rig).await.state(), StepState::Lost);
    agent.stop().await;
}

async fn bad_settings_and_a_used_folder_are_refused() {
    let rig = Rig::new(|_| ());
    let refusal = async |config| Agent::open(config).await.err().unwrap().to_string();
    let short = Config { lease: Duration::from_millis(10), ..rig.config.clone() };
    assert_eq!(refusal(short).await, "the agent's lease must be between 1s and 24h, not 10ms");
    let unknown = Config { datasources: [("dwh".into(), "nonsense".into())].into(), ..rig.config.clone() };
    assert!(refusal(unknown).await.contains("dwh"));
    assert!(!rig.config.data_dir.exists());

    let agent = rig.start().await;
    assert!(refusal(rig.config.clone()).await.contains("is in use by another agent"));
    agent.stop().await;

    std::fs::write(rig.path("data/reports/1"), "rubbish").unwrap();
    assert!(refusal(rig.config.clone()).await.contains("reports/1: it is damaged"));
}
