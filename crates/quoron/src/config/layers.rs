//! Gathers each key's text from the file, the variables and the flags, and remembers where it came from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use quoron_proto::reflect::descriptor;
use quoron_proto::v1::Settings;
use quoron_taskfile::suggestion;
use toml::de::{DeTable, DeValue};

use super::{Environment, Locations, Secret};

const SECTIONS: [&str; 8] = ["server", "tls", "scheduler", "raft", "agent", "datasources", "secrets", "log"];
const PAIR_KEYS: [&str; 2] = ["labels", "resources"];

fn keys(section: &str) -> Vec<String> {
    let keys: &[&str] = match section {
        "server" => &[
            "name",
            "listen",
            "socket",
            "data_dir",
            "peers",
            "join",
            "advertise",
            "plaintext",
            "secret_file",
            "extra_secret_file",
            "tasks",
        ],
        "scheduler" => return descriptor::<Settings>().fields().map(|field| field.name().to_owned()).collect(),
        "tls" => &["dir", "cert", "key", "ca"],
        "raft" => &["heartbeat", "election_timeout", "snapshot_after_entries"],
        "agent" => &[
            "enabled",
            "lease",
            "kill_grace",
            "stop_wait",
            "max_connections",
            "name",
            "data_dir",
            "host",
            "labels",
            "resources",
            "dedicated",
            "step_kinds",
            "output_budget",
        ],
        "log" => &["level", "format"],
        _ => &[],
    };
    keys.iter().map(|&key| key.to_owned()).collect()
}

struct Setting {
    text: OsString,
    origin: String,
    /// What a relative path starts from.
    folder: PathBuf,
}

#[derive(Default)]
pub(super) struct Layers {
    /// By `section.key`.
    settings: BTreeMap<String, Setting>,
    pub datasources: BTreeMap<String, Secret>,
    /// By name in lower case.
    pub secrets: BTreeMap<String, Secret>,
    /// The keys of `[agent]` whose values are pairs, which the layers add to one by one.
    pairs: BTreeMap<String, BTreeMap<String, String>>,
}

impl Layers {
    pub fn load(locations: &Locations, environment: &Environment) -> Result<Self> {
        let mut layers = Self::default();
        if let Some(path) = locations.config.as_deref().or(environment.filled("QUORON_CONFIG").map(Path::new)) {
            layers.read_file(path)?;
        }
        layers.overridden(locations, environment)
    }

    pub fn without_file(locations: &Locations, environment: &Environment) -> Result<Self> {
        Self::default().overridden(locations, environment)
    }

    fn overridden(mut self, locations: &Locations, environment: &Environment) -> Result<Self> {
        self.read_environment(environment)?;
        self.set("server.data_dir", locations.data_dir.as_ref(), "--data-dir");
        self.set("tls.ca", locations.tls_ca.as_ref(), "--tls-ca");
        Ok(self)
    }

    pub fn set(&mut self, key: &str, text: Option<impl Into<OsString>>, origin: &str) {
        if let Some(text) = text {
            let setting = Setting { text: text.into(), origin: origin.to_owned(), folder: PathBuf::new() };
            self.settings.insert(key.to_owned(), setting);
        }
    }

    /// Its errors show neither part, as a misplaced URL may be in either.
    pub fn set_datasource(&mut self, name: &str, url: &str) -> Result<()> {
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
        ensure!(is_name, "a datasource's name consists of letters, digits, `_`, `-` and `.`");
        ensure!(!url.trim().is_empty(), "the datasource's URL is empty");
        self.datasources.insert(name.to_owned(), url.trim().to_owned().into());
        Ok(())
    }

    /// Its errors show neither part.
    pub fn set_secret(&mut self, name: &str, value: &str) -> Result<()> {
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        ensure!(is_name, "a secret's name consists of ASCII letters, digits and `_`, and starts with no digit");
        ensure!(!value.is_empty(), "the secret is empty");
        ensure!(!value.contains('\0'), "the secret holds a NUL character, which no variable can");
        self.secrets.insert(name.to_ascii_lowercase(), value.to_owned().into());
        Ok(())
    }

    pub fn take_pairs(&mut self, of: &str) -> BTreeMap<String, String> {
        self.pairs.remove(of).unwrap_or_default()
    }

    /// Adds the pairs of `a=b,c=d` to one of `PAIR_KEYS`.
    pub fn set_pairs(&mut self, of: &str, text: &str) -> Result<()> {
        for label in text.split(',') {
            let pair = label.split_once('=').filter(|(key, _)| !key.trim().is_empty());
            let (key, value) = pair.with_context(|| format!("expected KEY=VALUE, not {label:?}"))?;
            self.pairs.entry(of.to_owned()).or_default().insert(key.trim().to_owned(), value.trim().to_owned());
        }
        Ok(())
    }

    pub fn get<T, E: Display>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<Option<T>> {
        let Some(Setting { text, origin, .. }) = self.settings.get(key) else { return Ok(None) };
        let text = text.to_str().with_context(|| format!("{origin} is not UTF-8"))?;
        parse(text.trim()).map(Some).map_err(|problem| anyhow!("{origin}: {problem}"))
    }

    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        let Some(Setting { text, origin, folder }) = self.settings.get(key) else { return Ok(None) };
        ensure!(!text.is_empty(), "{origin}: the path is empty");
        ensure!(!Path::new(text).starts_with("~"), "{origin}: only a shell expands `~`; write the whole path");
        Ok(Some(folder.join(text)))
    }

    fn read_environment(&mut self, environment: &Environment) -> Result<()> {
        self.set("server.data_dir", environment.filled("QUORON_DATA_DIR"), "QUORON_DATA_DIR");
        for section in SECTIONS {
            for key in keys(section) {
                let variable = format!("QUORON_{section}_{key}").to_uppercase();
                self.set(&format!("{section}.{key}"), environment.filled(&variable), &variable);
            }
        }
        for key in PAIR_KEYS {
            let variable = format!("QUORON_AGENT_{key}").to_uppercase();
            if let Some(pairs) = environment.text(&variable)? {
                self.set_pairs(key, pairs).context(variable)?;
            }
        }
        for variable in environment.names() {
            let Some(name) = variable.strip_prefix("QUORON_SECRETS_") else { continue };
            let Some(value) = environment.text(variable)? else { continue };
            self.set_secret(name, value).context(variable.to_owned())?;
        }
        for variable in environment.names() {
            let Some(suffix) = variable.strip_prefix("QUORON_DATASOURCES_") else { continue };
            let Some(url) = environment.text(variable)? else { continue };
            // A variable's name cannot spell every datasource's, and still has to override it.
            let known = self.datasources.keys().find(|name| name.replace(['-', '.'], "_").eq_ignore_ascii_case(suffix));
            let name = known.cloned().unwrap_or_else(|| suffix.to_lowercase());
            self.set_datasource(&name, url).context(variable.to_owned())?;
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        let text =
            fs::read_to_string(path).with_context(|| format!("cannot read the configuration {}", path.display()))?;
        let place = |offset| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            format!("{}:{line}", path.display())
        };
        // The library's own rendering quotes the line, which may hold a password.
        let root = DeTable::parse(&text)
            .map_err(|error| anyhow!("{}: {}", place(error.span().unwrap_or_default().start), error.message()))?;
        let mut problems = Vec::new();
        for (section, table) in root.get_ref() {
            let (offset, section) = (section.span().start, &**section.get_ref());
            match table.get_ref().as_table() {
                Some(table) if SECTIONS.contains(&section) => {
                    for (key, value) in table {
                        let offset = key.span().start;
                        let read = self.read_key(section, key.get_ref(), value.get_ref(), &place(offset), path);
                        problems.extend(read.err().map(|problem| (offset, problem.to_string())));
                    }
                }
                Some(_) => {
                    problems.push((offset, format!("unknown section [{section}]; {}", suggestion(section, SECTIONS))))
                }
                None => problems.push((offset, unknown_key("", section))),
            }
        }
        problems.sort();
        let problems: Vec<_> =
            problems.into_iter().map(|(offset, problem)| format!("{}: {problem}", place(offset))).collect();
        ensure!(problems.is_empty(), problems.join("\n"));
        Ok(())
    }

    fn read_key(&mut self, section: &str, key: &str, value: &DeValue, place: &str, file: &Path) -> Result<()> {
        if section == "datasources" {
            let url = value.as_str().context("a datasource is a URL in quotes")?;
            return self.set_datasource(key, &beside(file, url));
        }
        if section == "secrets" {
            ensure!(!self.secrets.contains_key(&key.to_ascii_lowercase()), "the secret `{key}` is given twice");
            return self.set_secret(key, value.as_str().context("a secret is text in quotes")?);
        }
        ensure!(keys(section).iter().any(|known| known == key), unknown_key(section, key));
        let text = match value {
            DeValue::Table(labels) if PAIR_KEYS.contains(&key) => {
                for (name, value) in labels {
                    self.set_pairs(key, &format!("{}={}", name.get_ref(), scalar_text(value.get_ref())?))?;
                }
                return Ok(());
            }
            _ if PAIR_KEYS.contains(&key) => {
                return self.set_pairs(key, value.as_str().context("write pairs as { zone = \"a\" }")?);
            }
            DeValue::Array(items) if matches!(key, "peers" | "join" | "step_kinds") => {
                items.iter().map(|item| scalar_text(item.get_ref())).collect::<Result<Vec<_>>>()?.join(",")
            }
            _ => scalar_text(value)?,
        };
        let key = format!("{section}.{key}");
        let folder = file.parent().map_or_default(Path::to_owned);
        self.settings.insert(key.clone(), Setting { text: text.into(), origin: format!("{place}: {key}"), folder });
        Ok(())
    }
}

fn unknown_key(section: &str, key: &str) -> String {
    match SECTIONS.iter().find(|home| keys(home).iter().any(|known| known == key)) {
        Some(home) => format!("the key `{key}` belongs under [{home}]"),
        None if section.is_empty() => format!("`{key}` is not a [section]; {}", suggestion(key, SECTIONS)),
        None => format!("unknown key `{key}` in [{section}]; {}", suggestion(key, keys(section))),
    }
}

fn scalar_text(value: &DeValue) -> Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())?.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(value) => value.to_string(),
        _ => bail!("expected text, a number, true or false, but found a TOML {}", value.type_str()),
    })
}

/// The same datasource, with a relative SQLite path starting from the file's folder.
fn beside(file: &Path, url: &str) -> String {
    let path = url.trim().split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("sqlite"));
    match path.map(|(_, path)| path.trim_prefix("//")) {
        None | Some("" | ":memory:") => url.to_owned(),
        Some(path) => format!("sqlite:{}", file.with_file_name(path).display()),
    }
}
