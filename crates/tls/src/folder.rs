//! A folder with a cluster's own certificate authority and its servers' certificates.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chrono::{Datelike, NaiveDate, TimeDelta, Utc};
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use rcgen::{KeyUsagePurpose, PKCS_ECDSA_P256_SHA256};
use rustls::pki_types::ServerName;

use crate::{Error, identity, trust};

const AUTHORITY: &str = "ca";
const AUTHORITY_DAYS: u16 = 20 * 365;
const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const KEY_MODE: u32 = 0o600;
const CERTIFICATE_MODE: u32 = 0o644;

/// Holds `ca.pem` and `ca.key`, and `NAME.pem` and `NAME.key` for each server.
pub struct Folder(pub PathBuf);

/// A server's name, and all that its certificate is valid for.
#[derive(Clone, Debug)]
pub struct Subject {
    pub name: String,
    pub hosts: Vec<String>,
}

impl std::str::FromStr for Subject {
    type Err = String;

    /// `NAME[=HOST,...]`. The name and loopback are added to the hosts.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, given) = text.split_once('=').unwrap_or((text, text));
        let name = name.trim();
        if name.eq_ignore_ascii_case(AUTHORITY) {
            return Err(format!("the name {name} is taken by the CA's files"));
        }
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)) {
            return Err("a name consists of ASCII letters, digits, `_`, `-` and `.`".to_owned());
        }
        let is_host = |host: &str| ServerName::try_from(host.trim_prefix("*.")).is_ok();
        let given = given.split(',').map(|host| host.trim().trim_matches(['[', ']']));
        let mut hosts = Vec::new();
        // A server's name, such as `1`, need not be a possible host.
        for host in [name].into_iter().chain(given).filter(|&host| host != name || is_host(host)).chain(LOOPBACK_HOSTS)
        {
            if !is_host(host) {
                return Err(format!(
                    "{host:?} is not a DNS name or an IP address; write it without a scheme or a port"
                ));
            }
            let host = host.trim_end_matches('.').to_ascii_lowercase();
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        Ok(Self { name: name.to_owned(), hosts })
    }
}

impl Folder {
    pub fn authority(&self) -> PathBuf {
        self.certificate(AUTHORITY)
    }

    pub fn certificate(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.pem"))
    }

    pub fn key(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.key"))
    }

    /// Makes the authority unless the folder has one, and says whether it did.
    pub fn ensure_authority(&self) -> Result<bool, Error> {
        fs::create_dir_all(&self.0).map_err(|error| Error::new(&self.0, error))?;
        let path = self.authority();
        if path.symlink_metadata().is_ok() {
            return Ok(false);
        }
        let signed = authority_parameters().self_signed(&self.kept_or_new_key(AUTHORITY)?);
        self.create(&path, &signed.map_err(|error| Error::new(&path, error))?.pem(), CERTIFICATE_MODE)?;
        Ok(true)
    }

    /// Makes or renews a server's certificate, and returns the day on which it expires.
    /// A renewal keeps the key, so that one file changes and no reader can see half a pair.
    pub fn issue(&self, subject: &Subject, days: u16) -> Result<NaiveDate, Error> {
        let (path, authority) = (self.certificate(&subject.name), self.authority());
        let roots = trust::roots(&authority, &fs::read(&authority).map_err(|error| Error::new(&authority, error))?)?;
        let issuer = Issuer::new(authority_parameters(), self.read_key(AUTHORITY)?);
        let named = CertificateParams::new(subject.hosts.clone()).map_err(|error| Error::new(&path, error))?;
        let mut parameters = parameters(named, &subject.name, days);
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        // The library's default depends on the key alone, and would repeat in a renewal.
        parameters.serial_number = Some(Utc::now().timestamp_micros().unsigned_abs().into());
        let signed = parameters.signed_by(&self.kept_or_new_key(&subject.name)?, &issuer);
        let certificate = signed.map_err(|error| Error::new(&path, error))?;
        identity::verify(certificate.der(), &roots)
            .map_err(|_| Error::new(&authority, "it is not a CA that `quoron certs` made with the key in ca.key"))?;
        let written = self.write(&certificate.pem(), CERTIFICATE_MODE).and_then(|file| Ok(file.persist(&path)?));
        written.and_then(|_| self.sync()).map_err(|error| Error::new(&path, error))?;
        Ok(day_after(days.into()))
    }

    fn read_key(&self, name: &str) -> Result<KeyPair, Error> {
        let path = self.key(name);
        let text =
            fs::read_to_string(&path).map_err(|error| Error::new(&path, format!("it cannot be read: {error}")))?;
        KeyPair::from_pem(&text).map_err(|_| Error::new(&path, "it holds no usable PKCS#8 key, and is left as it is"))
    }

    fn kept_or_new_key(&self, name: &str) -> Result<KeyPair, Error> {
        let path = self.key(name);
        if path.symlink_metadata().is_ok() {
            return self.read_key(name);
        }
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(|error| Error::new(&path, error))?;
        self.create(&path, &key.serialize_pem(), KEY_MODE)?;
        Ok(key)
    }

    /// Fails if the file exists.
    fn create(&self, path: &Path, text: &str, mode: u32) -> Result<(), Error> {
        let written = self.write(text, mode).and_then(|file| Ok(file.persist_noclobber(path)?));
        written.and_then(|_| self.sync()).map_err(|error| Error::new(path, error))
    }

    fn write(&self, text: &str, mode: u32) -> io::Result<tempfile::NamedTempFile> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file)
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }
}

fn day_after(days: i64) -> NaiveDate {
    Utc::now().date_naive() + TimeDelta::days(days)
}

fn parameters(mut parameters: CertificateParams, name: &str, days: u16) -> CertificateParams {
    let midnight = |day: NaiveDate| rcgen::date_time_ymd(day.year(), day.month() as u8, day.day() as u8);
    // From yesterday, for clocks that lag.
    (parameters.not_before, parameters.not_after) = (midnight(day_after(-1)), midnight(day_after(days.into())));
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = parameters(CertificateParams::default(), "Quoron cluster CA", AUTHORITY_DAYS);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    parameters
}
