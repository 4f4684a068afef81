//! The text is a user's crontab, and then the system's.

use quoron_engine::validate;
use quoron_import::crontab::{self, Machine, Owner};
use quoron_import::{Import, Options};
use quoron_taskfile::{Source, disturbs_terminal};

use crate::taskfile;

fn import(text: &str, owner: &Owner) -> Result<Import, String> {
    let home = |user: &str| (user == "root").then(|| "/root".to_owned());
    let machine = Machine { timezone: "Europe/Berlin", is_user: &|user| ["root", "www"].contains(&user), home: &home };
    let options = Options { now: "2027-01-01T00:00:00Z".parse().unwrap(), ..Options::default() };
    crontab::import(&[Source { name: "jobs".to_owned(), text: text.to_owned() }], owner, &machine, &options)
}

pub fn check(text: &str) {
    for owner in [Owner::Unstated("root".to_owned()), Owner::System] {
        let imported = match import(text, &owner) {
            Ok(imported) => imported,
            Err(problems) => {
                assert!(problems.starts_with("jobs:"), "a refusal names its line: {problems}");
                continue;
            }
        };
        assert!(imported.jobs.iter().all(|job| !job.is_left_out || !job.notes.is_empty()), "a job is silently lost");
        assert!(!imported.report().concat().contains(disturbs_terminal));
        let (file, request) = (imported.file(), imported.request());
        assert_eq!(taskfile::read(&file).expect(&file).request, request, "{file}");
        assert_eq!(validate::apply(request).unwrap().problems(), [], "{file}");
        if !text.contains('\r') {
            let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert_eq!(import(&from_windows, &owner).unwrap().file(), file);
        }
    }
}
