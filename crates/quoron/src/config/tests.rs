use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use clap::Parser;
use tempfile::TempDir;

use super::*;

#[derive(Parser)]
struct Serve {
    #[command(flatten)]
    args: ServeArgs,
}

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn environment(&self, variables: &[(&str, &str)]) -> Environment {
        let home = ("HOME", self.0.path().to_str().unwrap());
        variables.iter().copied().chain([home]).collect()
    }

    fn load(&self, file: &str, variables: &[(&str, &str)], flags: &str) -> Result<Config> {
        fs::write(self.path("q.toml"), file).unwrap();
        let mut args = Serve::parse_from(["serve"].into_iter().chain(flags.split_whitespace())).args;
        args.locations.config = Some(self.path("q.toml"));
        Config::load(&args, &self.environment(variables))
    }
}

fn load(file: &str, variables: &[(&str, &str)], flags: &str) -> Config {
    Home::new().load(file, variables, flags).unwrap()
}

fn refusal(file: &str, variables: &[(&str, &str)], flags: &str) -> String {
    format!("{:#}", Home::new().load(file, variables, flags).unwrap_err())
}

const SECRET: &[(&str, &str)] = &[("QUORON_SECRET", " key\r\n")];

#[test]
fn the_defaults_are_closed_and_leave_the_settings_unset() {
    let home = Home::new();
    let config = home.load("", &[("QUORON_SERVER_PORT", "x"), ("QUORON_RUN", "1")], "").unwrap();
    assert_eq!(config.server.listen.to_string(), "127.0.0.1:7480");
    assert_eq!(config.server.data_dir, home.path(".local/state/quoron"));
    assert!(!config.server.data_dir.exists() && !config.server.plaintext && config.server.embeds_agent);
    assert_eq!(config.scheduler, Settings::default());
    assert_eq!(load("", &[("XDG_STATE_HOME", "/state")], "").server.data_dir, Path::new("/state/quoron"));
}

#[test]
fn the_example_loads_also_with_its_comments_switched_on() {
    let example = include_str!("../../../../config/quoron.toml");
    assert_eq!(load(example, &[], "").scheduler.log_budget_bytes, Some(1 << 30));
    let switch_on = |line: &'static str| line.strip_prefix("# ").filter(|rest| rest.contains(" = ")).unwrap_or(line);
    let whole = format!("\u{feff}{}", example.lines().map(switch_on).collect::<Vec<_>>().join("\r\n"));
    let config = load(&whole, SECRET, "");
    assert_eq!((config.server.peers.len(), config.raft.snapshot_after_entries), (3, Some(50_000)));
    assert_eq!(config.agent.lease, Some(Duration::from_secs(10)));
}

#[test]
fn a_relative_sqlite_path_starts_from_the_files_folder() {
    let home = Home::new();
    let file = "[datasources]\na = 'SQLite:data/a.db'\nb = 'sqlite:///srv/b.db'\nc = 'sqlite::memory:'";
    let config = home.load(file, &[], "").unwrap();
    let urls: Vec<_> = config.agent.datasources.values().map(|url| url.expose()).collect();
    assert_eq!(urls, [&format!("sqlite:{}", home.path("data/a.db").display()), "sqlite:/srv/b.db", "sqlite::memory:"]);
}

#[test]
fn variables_override_the_file_and_flags_override_both() {
    let home = Home::new();
    let file = "[server]\nname = 'file'\ndata_dir = 'data'\n[scheduler]\nconcurrent = 1\nlog_truncate_period = 0\n\
                [datasources]\nMain-Db = 'file'\nother = 'file'";
    let variables = [
        ("QUORON_SERVER_NAME", "variable"),
        ("QUORON_SCHEDULER_CONCURRENT", "2"),
        ("QUORON_DATASOURCES_MAIN_DB", "variable"),
        ("QUORON_DATASOURCES_NEW", "variable"),
    ];
    let config = home.load(file, &variables, "--name flag --no-agent --datasource other=a?b=c").unwrap();
    assert_eq!((config.server.name.as_str(), config.server.embeds_agent), ("flag", false));
    assert_eq!(config.server.data_dir, home.path("data"));
    let expected =
        Settings { concurrent: Some(2), log_truncate_period: Some(Default::default()), ..Settings::default() };
    assert_eq!(config.scheduler, expected);
    let datasources: Vec<_> =
        config.agent.datasources.iter().map(|(name, url)| (name.as_str(), url.expose())).collect();
    assert_eq!(datasources, [("Main-Db", "variable"), ("new", "variable"), ("other", "a?b=c")]);
}

#[test]
fn a_mistake_is_named_with_its_place() {
    for (file, variables, flags, expected) in [
        (
            "[scheduler]\n\nconcurent = 1",
            &[][..],
            "",
            "q.toml:3: unknown key `concurent` in [scheduler]; did you mean `concurrent`?",
        ),
        ("[sever]", &[], "", "q.toml:1: unknown section [sever]; did you mean `server`?"),
        ("listen = 'x'", &[], "", "belongs under [server]"),
        ("[agent]\nlease = 10", &[], "", "q.toml:2: agent.lease: expected a duration"),
        ("", &[("QUORON_RAFT_HEARTBEAT", "0")], "", "QUORON_RAFT_HEARTBEAT: must be longer"),
        ("", &[("QUORON_SECRET", " ")], "", "QUORON_SECRET is empty"),
        ("", &[("QUORON_SECRET", "a\nb")], "", "printable ASCII"),
        ("", &[], "--log-level verbose", "--log-level: expected off"),
        ("", &[], "--name a --peers a=127.0.0.1:1", "openssl rand"),
        ("", SECRET, "--name c --peers a=127.0.0.1:1,b=127.0.0.1:2", "one of: a, b"),
        ("", SECRET, "--name a --peers a=127.0.0.1:1,a=127.0.0.1:2", "given twice"),
        ("", SECRET, "--name a --peers a=0.0.0.0:1", "--plaintext"),
        ("", &[], "--listen [::]:1", "--plaintext"),
    ] {
        let message = refusal(file, variables, flags);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_server_listens_on_its_own_entry_or_where_it_is_allowed_to() {
    let peers = "--name b --peers a=127.0.0.1:1,b=127.0.0.1:2";
    assert_eq!(load("", SECRET, peers).server.listen.port(), 2);
    assert_eq!(load("", SECRET, &format!("{peers} --listen 0.0.0.0:3 --plaintext")).server.listen.port(), 3);
}

#[test]
fn no_message_shows_a_password() {
    let url = "postgres://user:hunter2@db/app?sslmode=require";
    for text in [
        format!("{:?}", load("", &[("QUORON_SECRET", "hunter2")], &format!("--datasource a={url}"))),
        refusal("", &[], &format!("--datasource {url}")),
        refusal(&format!("[datasources]\na = {url}"), &[], ""),
        refusal(&format!("[datasources]\na = '{url}"), &[], ""),
        refusal(&format!("[datasources]\na = ['{url}']"), &[], ""),
        refusal(&format!("[datasource]\na = '{url}'"), &[], ""),
    ] {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_lone_server_makes_a_private_secret_that_only_local_clients_use() {
    let home = Home::new();
    let config = home.load("", &[], "").unwrap();
    let token = |variables, local| client_token(&Locations::default(), &home.environment(variables), local).unwrap();
    assert_eq!(token(&[], true), None);

    let secret = config.secret().unwrap();
    assert_eq!(secret.expose().len(), 64);
    fs::create_dir_all(&config.server.data_dir).unwrap();
    config.keep_secret(&secret).unwrap();
    assert_eq!(config.secret().unwrap(), secret);
    assert_eq!(fs::metadata(config.server.data_dir.join("secret")).unwrap().permissions().mode() & 0o777, 0o600);

    assert_eq!((token(&[], true), token(&[], false)), (Some(secret), None));
    assert_eq!(token(SECRET, true).unwrap().expose(), "key");
    assert_eq!(token(&[("QUORON_SECRET", "key"), ("QUORON_TOKEN", "token")], false).unwrap().expose(), "token");
}

#[test]
fn a_secret_file_is_trimmed_and_yields_to_the_variable() {
    let home = Home::new();
    fs::write(home.path("key"), "\u{feff}from file\r\n").unwrap();
    let secret = |variables| home.load("server.secret_file = 'key'", variables, "").unwrap().secret().unwrap();
    assert_eq!((secret(&[]).expose(), secret(SECRET).expose()), ("from file", "key"));
    assert!(!home.path(".local/state/quoron/secret").exists());
}

#[test]
fn libraries_are_quiet_in_the_log_unless_named() {
    let logged = |flags: &str| -> Vec<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber =
            load("", &[], &format!("--log-format json {flags}")).log.subscriber(file.reopen().unwrap(), false);
        tracing::subscriber::with_default(subscriber, || {
            tracing::info!(target: "quoron_server::leader", "info");
            tracing::debug!(target: "quoron_server::leader", "debug");
            tracing::error!(target: "openraft::replication", "raft");
            tracing::info!(target: "h2", "frame");
        });
        let message =
            |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["message"].as_str().unwrap().to_owned();
        fs::read_to_string(&file).unwrap().lines().map(message).collect()
    };
    assert_eq!(logged(""), ["info"]);
    assert_eq!(logged("--log-level debug"), ["info", "debug"]);
    assert_eq!(logged("--log-level openraft=warn"), ["info", "raft"]);
}

#[test]
fn an_agents_labels_and_secrets_merge_and_no_secret_is_shown() {
    let home = Home::new();
    fs::write(home.path("key"), "\u{feff} hunter3\r\n").unwrap();
    let file = "[agent]\nlabels = { zone = 'a', rack = 1 }\nstep_kinds = ['SQL', 'http']\noutput_budget = '1MiB'\n\
                [secrets]\nApi = 'hunter1'";
    let flags = format!("--label zone=b --dedicated --step-secret KEY={}", home.path("key").display());
    let agent = home.load(file, &[("QUORON_SECRETS_API", "hunter2")], &flags).unwrap().agent;
    assert_eq!(format!("{:?} {:?}", agent.labels, agent.step_kinds), r#"{"rack": "1", "zone": "b"} ["sql", "http"]"#);
    assert_eq!((agent.secrets["api"].expose(), agent.secrets["key"].expose()), ("hunter2", " hunter3"));
    assert_eq!((agent.dedicated, agent.output_budget_bytes), (true, Some(1 << 20)));
    assert!(!format!("{agent:?}").contains("hunter"));
    for flags in ["--step-secret hunter1", "--step-secret A=hunter1", "--step-kinds=", "--label a", "--label a=!"] {
        assert!(!refusal("", &[], flags).contains("hunter"));
    }
    assert!(refusal("[agent]\nstep_kinds = []", &[], "").contains("no kind of step"));
}

#[test]
fn an_agent_ignores_a_servers_keys_and_has_a_folder_of_its_own() {
    let home = Home::new();
    fs::write(home.path("q.toml"), "[server]\nname = 's'\nlisten = '0.0.0.0'\n[agent]\nname = 'a'").unwrap();
    let mut args = AgentArgs::default();
    args.locations.config = Some(home.path("q.toml"));
    let data_dir = |args: &AgentArgs| AgentConfig::load(args, &home.environment(&[])).unwrap().data_dir;
    assert_eq!(data_dir(&args), home.path(".local/state/quoron/agents/a"));
    args.locations.data_dir = Some("here".into());
    assert_eq!(data_dir(&args), Path::new("here"));
}
