//! Where servers and clients find the cluster's secret.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::layers::Layers;
use super::{Environment, Locations};

const FILE_NAME: &str = "secret";
/// It has to fit a request's headers.
const MAX_SECRET_BYTES: usize = 4096;

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

fn checked(text: &str, origin: impl fmt::Display) -> Result<Secret> {
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(!text.is_empty(), "{origin} is empty");
    ensure!(text.len() <= MAX_SECRET_BYTES, "{origin} is longer than the limit of {MAX_SECRET_BYTES} bytes");
    ensure!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{origin} must be one line of printable ASCII");
    Ok(Secret(text.to_owned()))
}

fn read(path: &Path) -> Result<Secret> {
    let origin = format!("the secret file {}", path.display());
    checked(&fs::read_to_string(path).with_context(|| format!("cannot read {origin}"))?, origin)
}

/// The secret that the flag or the variable gives.
fn given(locations: &Locations, environment: &Environment) -> Result<Option<Secret>> {
    match (&locations.secret_file, environment.raw("QUORON_SECRET")) {
        (Some(path), _) => read(path).map(Some),
        (None, text) => text.map(|text| checked(&text.to_string_lossy(), "QUORON_SECRET")).transpose(),
    }
}

pub(super) fn configured(locations: &Locations, layers: &Layers, environment: &Environment) -> Result<Option<Secret>> {
    match given(locations, environment)? {
        Some(secret) => Ok(Some(secret)),
        None => layers.path("server.secret_file")?.map(|path| read(&path)).transpose(),
    }
}

pub(super) fn extra(layers: &Layers, environment: &Environment) -> Result<Option<Secret>> {
    match environment.text("QUORON_EXTRA_SECRET")? {
        Some(text) => checked(text, "QUORON_EXTRA_SECRET").map(Some),
        None => layers.path("server.extra_secret_file")?.map(|path| read(&path)).transpose(),
    }
}

/// The token of a client. A lone server's own secret is offered only if all addresses are `local`.
pub fn client_token(locations: &Locations, environment: &Environment, local: bool) -> Result<Option<Secret>> {
    if let Some(token) = environment.text("QUORON_TOKEN")? {
        return checked(token, "QUORON_TOKEN").map(Some);
    }
    // Before the configuration is read, which may be closed to this user.
    if let Some(secret) = given(locations, environment)? {
        return Ok(Some(secret));
    }
    let layers = Layers::load(locations, environment)?;
    let secret = configured(locations, &layers, environment)?;
    if secret.is_some() || !local {
        return Ok(secret);
    }
    let path = super::data_dir(&layers, environment).ok().map(|folder| folder.join(FILE_NAME));
    path.filter(|path| path.try_exists().unwrap_or(true)).map(|path| read(&path)).transpose()
}

pub(super) fn read_or_draw(data_dir: &Path) -> Result<Secret> {
    let path = data_dir.join(FILE_NAME);
    if path.exists() {
        return read(&path);
    }
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(io::Error::other).context("cannot draw a secret")?;
    Ok(Secret(hex::encode(random)))
}

pub(super) fn keep(data_dir: &Path, secret: &Secret) -> Result<()> {
    let path = data_dir.join(FILE_NAME);
    if path.exists() {
        return Ok(());
    }
    write(data_dir, &path, secret).with_context(|| format!("cannot write the secret file {}", path.display()))
}

fn write(folder: &Path, path: &Path, secret: &Secret) -> io::Result<()> {
    // A temporary file has mode 0600 from the start.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", secret.expose())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}
