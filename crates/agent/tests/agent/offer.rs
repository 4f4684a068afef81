//! Secrets, allowed kinds of step, and the settings for them.

use libtest_mimic::Trial;
use quoron_agent::{Agent, Config};
use quoron_proto::agent::Assignment;
use quoron_proto::v1::Step;
use quoron_proto::v1::StepState::{Failed, Succeeded};

use crate::rig::{Rig, assignment, sql};

pub fn all() -> Vec<Trial> {
    crate::trials![a_step_gets_the_secrets_that_it_lists, other_kinds_of_step_are_refused, bad_offers_are_refused]
}

async fn a_step_gets_the_secrets_that_it_lists() {
    let mut rig = Rig::new(|_| ());
    rig.config.secrets = [("Api_Key".into(), "k3y'\n".into()), ("other".into(), "0ther".into())].into();
    rig.config.datasources.insert("default".into(), format!("sqlite://{}", rig.path("db").display()));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    assert_eq!(leader.hello.profile.as_ref().unwrap().secrets, ["api_key", "other"]);
    let listing = |name: &str, step| Step { secrets: vec![name.into()], ..step };

    let script = r#"echo ${#API_key} $API_key ${other-unset} ${Api_Key-unset} 0ther"#;
    assert_eq!(leader.run(1, listing("API_key", rig.shell(script))).await.output, "5 *** unset unset ***\n");
    let result =
        leader.run(2, listing("API_KEY", sql("SELECT length({{API_KEY}}), trim({{API_KEY}}, char(10))"))).await;
    assert_eq!(result.statements[0].rows[0].values, ["5", "***"]);
    let result = leader.run(3, listing("other", sql("SELECT json_extract('[]', {{other}})"))).await;
    assert!(result.error.contains("***") && !result.error.contains("0ther"), "{}", result.error);
    // The value is cut inside the secret.
    let result = leader.run(5, listing("other", sql("SELECT hex(zeroblob(126)) || {{other}}"))).await;
    assert!(
        result.statements[0].rows[0].values[0].ends_with("00***…") && result.output.contains("00***…"),
        "{result:?}"
    );
    assert_eq!(
        leader.run(4, listing("none", rig.shell("true"))).await.error,
        "this agent has no secret named \"none\""
    );
    agent.stop().await;
}

async fn other_kinds_of_step_are_refused() {
    let mut rig = Rig::new(|config| config.step_kinds = vec!["sql".into()]);
    rig.config.datasources.insert("default".into(), format!("sqlite://{}", rig.path("db").display()));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let touch = format!("touch {}", rig.path("ran").display());

    let result = leader.run(1, rig.shell(&touch)).await;
    assert_eq!((result.state(), &*result.error), (Failed, "this agent executes only sql steps, and this one is shell"));
    let step = Step { on_stop: touch.clone(), ..sql("SELECT 1") };
    leader.assign(Assignment { cleanup: true, ..assignment(2, [step]) });
    assert_eq!(leader.finish(2).await.error, "this agent executes only sql steps, and `on_stop` counts as shell");
    assert_eq!(leader.run(3, Step { shell: touch, ..sql("SELECT 1") }).await.state(), Succeeded);
    agent.stop().await;
    assert!(!rig.path("ran").exists());
}

async fn bad_offers_are_refused() {
    let rig = Rig::new(|_| ());
    let plain = || rig.config.clone();
    let map = |pairs: &[(&str, &str)]| pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    let cases = [
        (
            Config { step_kinds: vec!["bash".into()], ..plain() },
            "\"bash\" is not a kind of step; the kinds are shell, ",
        ),
        (Config { labels: map(&[("zone", "a,b")]), ..plain() }, "label \"zone=a,b\""),
        (Config { labels: map(&[("", "a")]), ..plain() }, "label \"=a\""),
        (Config { labels: map(&[("zone", &"a".repeat(257))]), ..plain() }, "over 256 bytes"),
        (Config { secrets: map(&[("s3cret!", "")]), ..plain() }, "a secret's name takes ASCII letters"),
        (Config { secrets: map(&[("KEY", "s3cret"), ("key", "b")]), ..plain() }, "\"key\" is given twice"),
        (Config { secrets: map(&[("key", "s3cret\0")]), ..plain() }, "NUL"),
    ];
    for (config, expected) in cases {
        let refusal = Agent::open(config).await.err().unwrap().to_string();
        assert!(refusal.contains(expected) && !refusal.contains("s3cret"), "{refusal}");
    }
}
