//! What must hold of each parser for any text. `scripts/fuzz` searches for a text that breaks it.

mod crontab;
mod schedule;
mod taskfile;
mod template;

/// The target that `QUORON_FUZZ_TARGET` names. It panics if a property does not hold for its text.
pub fn chosen_target() -> fn(&str) {
    match std::env::var("QUORON_FUZZ_TARGET").as_deref() {
        Ok("crontab") => crontab::check,
        Ok("schedule") => schedule::check,
        Ok("taskfile") => taskfile::check,
        Ok("template") => template::check,
        other => panic!("QUORON_FUZZ_TARGET names no target: {other:?}"),
    }
}
