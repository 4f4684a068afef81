//! The files that a server is given, and those that the certificate folder makes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use quoron_tls::{Folder, Identity, Subject, Trust};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use tempfile::TempDir;

fn issued(names: &[&str]) -> (TempDir, Folder) {
    let temporary = TempDir::new().unwrap();
    let folder = Folder(temporary.path().join("tls"));
    assert!(folder.ensure_authority().unwrap());
    for name in names {
        folder.issue(&name.parse().unwrap(), 2).unwrap();
    }
    (temporary, folder)
}

#[test]
fn a_renewal_changes_only_the_certificate() {
    let (_temporary, folder) = issued(&["a"]);
    let paths = [folder.authority(), folder.key("ca"), folder.key("a"), folder.certificate("a")];
    let before = paths.each_ref().map(|path| fs::read(path).unwrap());
    assert!(!folder.ensure_authority().unwrap());
    folder.issue(&"a".parse().unwrap(), 2).unwrap();
    let kept: Vec<_> = paths.iter().zip(before).map(|(path, text)| fs::read(path).unwrap() == text).collect();
    assert_eq!(kept, [true, true, true, false]);
    assert_eq!(paths.map(|path| path.metadata().unwrap().permissions().mode() & 0o777), [0o644, 0o600, 0o600, 0o644]);
}

#[test]
fn an_authority_without_its_own_key_is_not_replaced() {
    let ((_first, folder), (_second, other)) = (issued(&[]), issued(&[]));
    let authority = fs::read(folder.authority()).unwrap();
    let refusal = || {
        assert!(!folder.ensure_authority().unwrap());
        folder.issue(&"a".parse().unwrap(), 2).unwrap_err().to_string()
    };
    fs::remove_file(folder.key("ca")).unwrap();
    assert!(refusal().contains("ca.key: it cannot be read"));
    fs::copy(other.key("ca"), folder.key("ca")).unwrap();
    assert!(refusal().contains("with the key in ca.key"));
    assert!(fs::read(folder.authority()).unwrap() == authority && !folder.certificate("a").exists());
}

#[test]
fn subjects_are_checked() {
    let hosts = |text: &str| text.parse::<Subject>().map(|subject| subject.hosts.join(" "));
    assert_eq!(hosts("a=DB.example., [::1],*.example").unwrap(), "a db.example ::1 *.example localhost 127.0.0.1");
    assert_eq!(hosts("1").unwrap(), "localhost 127.0.0.1 ::1");
    for text in ["", "CA", "../a", "a=", "a=host:7480", "a=https://host", "a,b"] {
        assert!(hosts(text).is_err(), "{text}");
    }
}

#[test]
fn unusable_files_are_explained() {
    let (_temporary, folder) = issued(&["a", "b"]);
    for (name, from, until) in [("old", 2001, 2002), ("early", 3001, 3002)] {
        let (key, mut parameters) = (KeyPair::generate().unwrap(), CertificateParams::default());
        (parameters.not_before, parameters.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        fs::write(folder.certificate(name), parameters.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(folder.key(name), key.serialize_pem()).unwrap();
    }
    for (certificate, key, expected) in [
        ("a.pem", "b.key", "b.key: the key does not match"),
        ("old.pem", "old.key", "old.pem: the certificate expired on 2002-01-01"),
        ("early.pem", "early.key", "not valid before 3001-01-01"),
        ("a.pem", "c.key", "c.key: it cannot be read"),
        ("a.key", "a.key", "a.key: it holds no certificate"),
        ("a.pem", "a.pem", "a.pem: it holds no whole private key"),
    ] {
        let error = Identity::load(&folder.0.join(certificate), &folder.0.join(key)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(Trust::load(&folder.key("a")).unwrap_err().to_string().contains("no certificate"));
}

#[test]
fn no_part_of_a_file_passes_for_the_whole() {
    let (_temporary, folder) = issued(&["a"]);
    let text = fs::read_to_string(folder.certificate("a")).unwrap();
    for length in 0..text.trim_end().len() {
        fs::write(folder.certificate("a"), &text[..length]).unwrap();
        assert!(Identity::load(&folder.certificate("a"), &folder.key("a")).is_err(), "{length}");
    }
}
